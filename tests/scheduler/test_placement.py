from dataclasses import replace
from decimal import Decimal

import pytest

from jupyter_slots.core.machine import Device
from jupyter_slots.scheduler import Placement, placement_names
from tests.scheduler.site import Site, job, node, slots

every_policy = pytest.mark.parametrize("placement", placement_names())


def cards(site, job_id):
    return sorted(site.running[job_id][0].devices)


@every_policy
def test_a_fraction_is_never_split_or_rounded_down(placement):
    site = Site(node("one", gpus=2), placement=placement)
    site.put(job("a", gpu=0.6), "one", g0=0.6)
    site.put(job("b", gpu=0.6), "one", g1=0.6)
    assert site.run(job("c", gpu=0.6)) == []
    site.scheduler.put_node(node("two", gpus=1))
    site.run()
    assert site.running["c"] == (Placement("two", {"g0": Decimal("0.6")}),)


@every_policy
def test_amounts_add_up_exactly(placement):
    site = Site(node("one", cpu=1, mem="1G", gpus=1), placement=placement)
    tenths = [job(f"j{n}", cpu=0.1, mem="100M", gpu=0.1) for n in range(10)]
    assert len(site.run(*tenths, job("more", cpu=0, mem=0, gpu=0.001))) == 10


@every_policy
def test_cpu_work_keeps_off_gpu_machines_while_it_can(placement):
    site = Site(node("a-gpu", cpu=64, gpus=1), node("b-cpu", cpu=1), placement=placement)
    site.run(job("first"), job("second"))
    assert site.agents("first") + site.agents("second") == ["b-cpu", "a-gpu"]


@every_policy
@pytest.mark.parametrize("names", ["abc", "cba"])
def test_ties_go_to_the_agent_with_the_image_and_then_by_name(placement, names):
    nodes = [node(n, gpus=2, images=frozenset(["torch"] * (n == "b"))) for n in names]
    for image, agent in ("torch", "b"), ("other", "a"), (None, "a"):
        site = Site(*nodes, placement=placement)
        site.run(job("j", gpu=1, image=image))
        assert site.agents("j") == [agent]


@pytest.mark.parametrize(("image", "agent"), [("torch", "b"), ("other", "c")])
def test_the_agent_with_a_spare_wins_a_tie_unless_another_has_the_image(image, agent):
    site = Site(*(node(n, images=frozenset(["torch"] * (n == "b"))) for n in "abc"))
    site.run(job("j", image=image, prefers="c"))
    assert site.agents("j") == [agent]


def test_an_image_needs_an_agent_that_runs_images():
    site = Site(node("a", runs_images=False), node("b"))
    site.run(job("image", image="torch"))
    assert site.agents("image") == ["b"]


def test_spread_takes_the_emptiest_agent_and_card():
    site = Site(node("a", gpus=2), node("b", gpus=2), placement="spread")
    site.run(*(job(f"j{n}", gpu=0.25) for n in range(4)))
    assert len({(*site.agents(name), *cards(site, name)) for name in site.running}) == 4


def test_largest_prefers_an_agent_with_no_kind_of_device_to_spare():
    site = Site(node("both", cpu=64, gpus=1, rocm=1), node("cuda", 8, gpus=1), placement="largest")
    site.run(job("a", gpu=1))
    assert site.agents("a") == ["cuda"]


def test_fewest_fit_keeps_the_agent_that_suits_more_kinds_of_request():
    site = Site(node("a", cpu=16), node("b", cpu=4), placement="fewest-fit")
    site.run(job("large", cpu=12))
    site.end("large")
    site.run(job("small", cpu=1))
    assert site.agents("small") == ["b"]


def taught(*nodes, lessons):
    """A site that has seen some requests, none of which ran."""
    site = Site(*(replace(each, unavailable="starting") for each in nodes))
    for n in range(64):
        site.scheduler.start_now(job(f"seen{n}", **lessons[n % len(lessons)]), 0)
    for each in nodes:
        site.scheduler.put_node(each)
    return site


def test_least_loss_leaves_gaps_that_requests_can_use():
    site = taught(node("one", gpus=2), lessons=[{"gpu": 0.5}])
    site.put(job("a", gpu=0.5), "one", g0=0.5)
    site.put(job("b", gpu=0.3), "one", g1=0.3)
    site.run(job("c", gpu=0.2))
    assert cards(site, "c") == ["g1"]


def test_least_loss_strands_no_gpu_for_want_of_cpu():
    nodes = node("a", cpu=16, gpus=2), node("b", cpu=64, gpus=2)
    site = taught(*nodes, lessons=[{"gpu": 1, "cpu": 8}])
    site.run(job("hungry", cpu=16, gpu=1))
    assert site.agents("hungry") == ["b"]


def test_least_loss_spares_a_model_that_others_ask_for():
    nodes = node("a", gpus=2, model="A100"), node("b", gpus=2, model="T4")
    site = taught(*nodes, lessons=[{"gpu": 1, "models": ["A100"]}])
    site.run(job("any", gpu=1))
    assert site.agents("any") == ["b"]


def test_least_loss_lets_a_large_agent_drain_once_work_is_seen_to_end():
    def choice(ends):
        site = taught(node("a", gpus=8), node("b", gpus=2), lessons=[{"gpu": 8}, {"gpu": 1}])
        site.put(job("last", gpu=1), "a", g0=1)
        for n in range(ends):
            site.put(job(f"brief{n}"), "b")
            site.end(f"brief{n}")
        site.run(job("new", gpu=1))
        return site.agents("new")

    assert (choice(ends=0), choice(ends=10)) == (["a"], ["b"])


def test_shares_and_whole_devices_draw_on_the_same_cards():
    site = Site(node("one", gpus=2))
    assert site.run(job("a", gpu=0.1), job("b", device=1), job("c", device=1)) == ["a", "b"]
    assert cards(site, "a") != cards(site, "b")
    assert site.scheduler.occupied("one") == slots(cpu=2, mem="2G", gpu=1.1, cuda_device=1)


@every_policy
def test_faulty_indivisible_and_outside_use_are_heeded(placement):
    devices = [
        Device(id="faulty", kind="cuda", fault="fell off the bus"),
        Device(id="slice", kind="cuda", divisible=False),
        Device(id="shared", kind="cuda", outside=Decimal("0.3")),
    ]
    site = Site(node("one", devices=devices), placement=placement)
    site.run(job("a", gpu=0.7), job("b", gpu=1), job("c", gpu=0.1))
    assert [cards(site, name) for name in site.running] == [["shared"], ["slice"]]
    devices[0] = Device(id="faulty", kind="cuda")
    site.scheduler.put_node(node("one", devices=devices))
    assert site.run() == ["c"]


@pytest.mark.parametrize(
    ("asked", "card"),
    [("a100", "0"), ("A100 40GB", "0"), ("NVIDIA A100-SXM4-40GB", "0"), ("A10", "1")],
)
def test_models_match_by_whole_words(asked, card):
    models = "NVIDIA A100-SXM4-40GB", "NVIDIA A10"
    devices = [Device(id=str(n), kind="cuda", model=model) for n, model in enumerate(models)]
    site = Site(node("one", devices=devices))
    assert site.run(*(job(name, gpu=0.6, models=[asked, "H100"]) for name in "ab")) == ["a"]
    assert cards(site, "a") == [card]


def test_several_gpus_come_from_one_numa_node_where_they_can():
    devices = [Device(id=f"g{n}", kind="cuda", numa_node=n // 2) for n in range(4)]
    site = Site(node("one", devices=devices))
    site.put(job("a", gpu=1), "one", g0=1)
    site.run(job("b", gpu=2))
    assert cards(site, "b") == ["g2", "g3"]


def test_a_plugin_slot_fits_as_a_number():
    site = Site(replace(node("a"), capacity=slots(cpu=8, licence=2)), node("b"))
    jobs = [replace(job(name), slots=slots(cpu=1, licence=1)) for name in "xyz"]
    assert site.run(*jobs) == ["x", "y"]


def test_capacity_may_shrink_below_what_is_allocated():
    site = Site(node("one", cpu=8, gpus=2))
    site.run(job("a", cpu=6, gpu=2))
    site.scheduler.put_node(node("one", cpu=4, gpus=1))
    assert site.run(job("b", gpu=1)) == []
    assert site.end("a") == ["b"]


@every_policy
def test_kernels_are_placed_all_or_none(placement):
    site = Site(node("a", gpus=2), node("b", gpus=2), placement=placement)
    assert site.run(job("one", gpu=0.5), job("four", gpu=1, kernels=4)) == ["one"]
    assert site.scheduler.pool_usage("default")[1] == slots(cpu=1, mem="1G", gpu=0.5)
    site.end("one")
    assert sorted(site.agents("four")) == ["a", "a", "b", "b"]


def test_kernels_on_one_machine_wait_for_one_that_holds_them_all():
    site = Site(node("a", cpu=4), node("b", cpu=4))
    site.put(job("x", cpu=2), "a")
    site.put(job("y", cpu=2), "b")
    assert site.run(job("three", kernels=3, one_machine=True)) == []
    site.end("y")
    assert site.agents("three") == ["b"] * 3


def test_a_tag_keeps_its_owners_sessions_together():
    site = Site(node("a", cpu=2), node("b", cpu=2), placement="spread")
    site.run(job("first", colocate="x"), job("second", colocate="x"))
    assert site.agents("first") == site.agents("second")
    assert site.run(job("third", colocate="x"), job("bobs", colocate="x", user="bob")) == ["bobs"]
    assert site.end("first") == ["third"]
    assert site.agents("third") == site.agents("second")


def test_an_exclusive_tag_avoids_other_tags_while_it_can():
    site = Site(node("a"), node("b"), placement="best-fit")
    site.run(job("x", colocate="x"), job("y", colocate="y", exclusive=True))
    assert site.agents("x") != site.agents("y")
    assert site.run(job("z", colocate="z", exclusive=True)) == ["z"]


@pytest.mark.parametrize("groups", [("p", "q"), ("q", "p")])
def test_scaling_groups_are_tried_in_order_of_preference_and_no_others(groups):
    site = Site(*(node(name, cpu=1, pool=name) for name in "pqr"))
    assert site.run(*(job(name, scaling_groups=groups) for name in "xyz")) == ["x", "y"]
    assert (*site.agents("x"), *site.agents("y")) == groups
