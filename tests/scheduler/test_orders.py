import sys

import pytest

from jupyter_slots.core.errors import InvalidError
from jupyter_slots.scheduler import Pool, Rules, order_names, placement_names, policies
from jupyter_slots.scheduler.group import MOST_OVERTAKEN
from tests.scheduler.site import Site, job, node, slots

DAY = 86400

# The cases by which Backend.AI's own schedulers are tested.
A = job("A", cpu=2, mem="1024M", rocm=1, user="user01")
B = job("B", cpu=1, mem="2048M", gpu=0.5, user="user02")
C = job("C", cpu=1, mem="1024M", user="user03")
EXAMPLE = node("i-001", 4, "4096M", gpus=4, rocm=2), node("i-101", 3, "2560M", gpus=1, rocm=8)
MIXED = node("i-gpu", 4, "4096M", gpus=4), node("i-cpu", 3, "2560M")


@pytest.mark.parametrize("nodes", [EXAMPLE, EXAMPLE[::-1]])
@pytest.mark.parametrize(
    ("order", "placement", "first"),
    [("fifo", "largest", "A"), ("fifo", "spread", "A"), ("lifo", "largest", "C")],
)
def test_the_first_pick_goes_to_the_larger_agent(nodes, order, placement, first):
    site = Site(*nodes, order=order, placement=placement)
    assert site.run(A, B, C)[0] == first
    assert site.agents(first) == ["i-001"]


def test_drf_picks_the_user_with_the_lowest_dominant_share():
    site = Site(*EXAMPLE, node("i-busy", 8, "7168M", 4, 2, unavailable="paused"), order="drf")
    site.scheduler.configure(Rules(pools={"default": Pool("drf", "largest")}))
    site.put(job("x", cpu=3, mem="1024M", rocm=1, user="user01"), "i-busy", r0=1)
    site.put(job("y", cpu=1, mem="2048M", gpu=0.5, user="user02"), "i-busy", g0=0.5)
    site.put(job("z", cpu=4, mem="4096M", user="user03"), "i-busy")
    assert site.run(A, B, C) == ["B", "A", "C"]
    assert site.agents("B") == ["i-001"]


@pytest.mark.parametrize(("order", "started"), [("fifo", ["B", "C"]), ("lifo", ["C", "B"])])
def test_cpu_work_keeps_off_the_gpu_agent_and_the_impossible_holds_nobody_up(order, started):
    site = Site(*MIXED, order=order, placement="largest")
    assert site.run(A, B, C) == started
    assert (site.agents("B"), site.agents("C")) == (["i-gpu"], ["i-cpu"])
    assert list(site.cancelled) == ["A"]


def test_spread_passes_over_a_full_agent_and_finds_none_among_empty_ones():
    site = Site(node("i-001", 2, "2048M", gpus=2, rocm=1), EXAMPLE[1], placement="spread")
    site.put(job("full", cpu=2, mem="2048M", gpu=2), "i-001", g0=1, g1=1)
    assert site.run(A) == ["A"]
    assert site.agents("A") == ["i-101"]
    assert Site(node("i-001", 0, 0), node("i-101", 0, 0), placement="spread").run(A) == []


def test_drf_goes_by_the_total_of_a_user_not_by_their_largest_session():
    site = Site(node("one", cpu=6), order="drf")
    site.run(*(job(f"small{n}", user="many") for n in range(3)), job("big", cpu=2, user="few"))
    assert site.run(job("a", user="many"), job("b", user="few")) == ["b"]


@pytest.mark.parametrize("order", ["drf", "fair-share"])
def test_a_burst_is_shared_out_by_weight(order):
    site = Site(node("one", cpu=8), order=order, user_weights={"ann": 3})
    started = site.run(*(job(f"{user}{n}", user=user) for user in ("bob", "ann") for n in range(8)))
    assert sum(name.startswith("ann") for name in started) == 6


def test_largest_first_counts_every_kind_of_slot_and_every_kernel():
    site = Site(node("one", cpu=64, gpus=4), order="largest-first")
    jobs = job("small"), job("cpus", cpu=8), job("gpu", gpu=1), job("many", cpu=4, kernels=3)
    assert site.run(*jobs) == ["gpu", "many", "cpus", "small"]


def test_fair_share_remembers_use_and_lets_it_fade():
    site = Site(node("one", cpu=3), order="fair-share")
    site.scheduler.record_use("long-ago", None, slots(cpu=3), 0, 2 * DAY)
    site.now = 30 * DAY
    site.run(job("earlier", cpu=3, user="lately"))
    site.now += DAY
    site.end("earlier")
    assert site.run(*(job(user, user=user) for user in ("lately", "long-ago", "new"))) == [
        "new",
        "long-ago",
        "lately",
    ]


@pytest.mark.parametrize(
    ("weights", "started"), [({}, ["cy", "bob", "ann"]), ({"busy": 100}, ["bob", "ann", "cy"])]
)
def test_fair_share_goes_by_group_and_then_by_user(weights, started):
    site = Site(node("one"), order="fair-share", group_weights=weights)
    site.scheduler.record_use("ann", "busy", slots(cpu=30), 0, DAY)
    site.scheduler.record_use("cy", "quiet", slots(cpu=10), 0, DAY)
    site.now = DAY
    owners = ("ann", "busy"), ("bob", "busy"), ("cy", "quiet")
    assert site.run(*(job(user, user=user, group=group) for user, group in owners)) == started


@pytest.mark.parametrize("order", order_names())
def test_priority_comes_before_any_order(order):
    site = Site(node("one"), order=order)
    jobs = job("low", cpu=8, priority=-1), job("high", priority=5), job("plain", cpu=2)
    assert site.run(*jobs) == ["high", "plain", "low"]


@pytest.mark.parametrize("order", order_names())
def test_no_order_passes_a_request_over_for_ever(order):
    site = Site(node("one", cpu=4, gpus=1), order=order)
    site.run(job("notebook", cpu=1, mem="200G"), job("s0", cpu=3, gpu=1, user="bob"))
    site.run(job("unlucky", cpu=1))
    for n in range(MOST_OVERTAKEN + 1):
        site.run(job(f"s{n + 1}", cpu=3, gpu=1, user="bob"))
        if "unlucky" in site.end(f"s{n}"):
            break
    assert "unlucky" in site.running


PLUGIN = """
from jupyter_slots.scheduler import PlacementPolicy

def shortest(waiting):
    return [[job.time_limit for job in waiting.jobs]]

class MostMemory(PlacementPolicy):
    def costs(self, demand, rows):
        return [-self.fleet.free["mem"][rows]]
"""
ENTRY_POINTS = """
[jupyter_slots.orders]
shortest = my_policies:shortest
broken = my_policies:missing
[jupyter_slots.placements]
most-memory = my_policies:MostMemory
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    (tmp_path / "my_policies.py").write_text(PLUGIN)
    (info := tmp_path / "my_policies-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-policies\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    policies._plugins.cache_clear()
    yield
    policies._plugins.cache_clear()
    sys.modules.pop("my_policies", None)


def test_policies_come_from_entry_points(plugins):
    assert "shortest" in order_names()
    assert "most-memory" in placement_names()
    site = Site(node("a", mem="8G"), node("b"), order="shortest", placement="most-memory")
    assert site.run(job("long", time_limit=99), job("short", time_limit=1)) == ["short", "long"]
    assert site.agents("short") == ["b"]
    with pytest.raises(InvalidError, match="'broken' is installed, but cannot be loaded"):
        Site(order="broken")


def test_an_unknown_policy_is_refused_and_the_rules_stay():
    site = Site(node("one"), order="lifo")
    with pytest.raises(InvalidError, match="no placement named 'tightest'"):
        site.scheduler.configure(Rules(pools={"default": Pool("fifo", "tightest")}))
    assert site.run(job("a"), job("b")) == ["b", "a"]
