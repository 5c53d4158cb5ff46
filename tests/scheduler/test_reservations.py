"""Reservation, backfill and preemption."""

from dataclasses import replace

import pytest

from jupyter_slots.scheduler import order_names
from tests.scheduler.site import Site, job, node, quota


def fill(site, agent, count, **more):
    for n in range(count):
        site.put(job(f"{agent}{n}", gpu=1, user="bob", **more), agent, **{f"g{n}": 1})


@pytest.mark.parametrize("order", [name for name in order_names() if name != "lifo"])
def test_a_large_request_starts_once_the_work_that_was_running_has_ended(order):
    site = Site(node("a", gpus=4), order=order)
    fill(site, "a", 4)
    site.run(job("large", gpu=4))
    for n in range(3):
        assert site.run(job(f"small{n}", gpu=1, user="bob")) + site.end(f"a{n}") == []
    assert site.end("a3") == ["large"]
    assert len(site.end("large")) == 3


def test_a_request_that_waits_on_its_own_quota_holds_nobody_up():
    site = Site(node("a", gpus=4), users={"ann": quota(gpu=4)})
    site.run(job("first", gpu=1), job("over", gpu=4))
    assert site.run(job("other", gpu=3, user="bob")) == ["other"]


def test_a_request_for_an_agent_that_is_away_holds_nobody_up():
    away = node("big", gpus=8, unavailable="disconnected")
    site = Site(away, node("a", gpus=1))
    assert site.run(job("large", gpu=8), job("small", gpu=1)) == ["small"]
    site.scheduler.put_node(replace(away, unavailable=None))
    assert site.run() == ["large"]


def test_the_surplus_and_other_agents_stay_free_for_all():
    site = Site(node("a", cpu=10, gpus=2), node("b", cpu=1, gpus=1))
    fill(site, "a", 1)
    site.run(job("large", cpu=4, gpu=2))
    later = job("surplus", cpu=5), job("elsewhere", gpu=1), job("no-cpu"), job("no-gpu", 0, gpu=1)
    assert site.run(*later) == ["surplus", "elsewhere"]


def test_a_fraction_reserves_on_one_card_only():
    site = Site(node("a", gpus=2))
    site.put(job("x", gpu=0.5), "a", g0=0.5)
    site.put(job("y", gpu=0.6), "a", g1=0.6)
    assert site.run(job("head", gpu=0.8), job("s", gpu=0.3), job("t", gpu=0.3)) == ["s"]
    assert site.end("x") == ["head"]


def test_only_work_that_ends_soon_enough_borrows():
    site = Site(node("a", gpus=2))
    fill(site, "a", 1, time_limit=600)
    site.run(job("large", gpu=2))
    site.now = 100
    jobs = job("open", gpu=1), job("long", gpu=1, time_limit=501), job("ok", gpu=1, time_limit=500)
    assert site.run(*jobs) == ["ok"]
    site.now = 600
    assert site.end("a0", "ok") == ["large"]


def test_no_time_limit_is_short_enough_when_the_wait_has_no_known_end():
    site = Site(node("a", gpus=2))
    fill(site, "a", 1)
    assert site.run(job("large", gpu=2), job("brief", gpu=1, time_limit=1)) == []


def test_preemptible_work_borrows_and_gives_way_only_when_that_helps():
    site = Site(node("a", gpus=2))
    fill(site, "a", 1)
    assert site.run(job("large", gpu=2), job("filler", gpu=1, preemptible=True)) == ["filler"]
    assert site.preempted == {}
    site.end("a0")
    assert site.preempted == {"filler": "large"}
    assert site.end("filler", requeue=True) == ["large"]
    assert site.end("large") == ["filler"]


def test_the_reservation_moves_to_an_agent_that_is_nearer_to_ready():
    site = Site(node("a", gpus=4), node("b", gpus=4))
    fill(site, "a", 2)
    fill(site, "b", 4)
    assert site.run(job("large", gpu=4), job("pair", gpu=2)) == []
    assert site.end("b0", "b1", "b2") == ["pair"]
    assert site.agents("pair") == ["a"]
    assert site.end("b3") == ["large"]


def test_the_reservation_stays_where_it_is_on_a_tie():
    site = Site(node("a", gpus=2), node("b", gpus=2))
    fill(site, "a", 2)
    fill(site, "b", 1)
    site.run(job("large", gpu=2), job("small", gpu=1))
    site.end("a0")
    assert site.agents("small") == ["a"]


def test_the_reservation_goes_where_time_limits_end_first():
    site = Site(node("a", gpus=2), node("b", gpus=2))
    fill(site, "a", 1, time_limit=9000)
    fill(site, "b", 2, time_limit=60)
    assert site.run(job("large", gpu=2), job("small", gpu=1)) == ["small"]
    assert site.why("large").expected_start == 60


def test_several_kernels_reserve_on_enough_agents_and_no_more():
    site = Site(*(node(name, gpus=2) for name in "abc"))
    for name in "abc":
        fill(site, name, 1)
    site.run(job("gang", gpu=2, kernels=2))
    assert site.run(*(job(f"s{n}", gpu=1) for n in range(3))) == ["s0"]
    assert site.end("a0", "b0") == ["gang"]


def test_a_cancelled_request_gives_its_reservation_up():
    site = Site(node("a", gpus=2))
    fill(site, "a", 1)
    site.run(job("large", gpu=2), job("small", gpu=1))
    assert site.end("large") == ["small"]


def test_higher_priority_takes_reserved_room():
    site = Site(node("a", gpus=2))
    fill(site, "a", 1)
    site.run(job("large", gpu=2))
    assert site.run(job("urgent", gpu=1, priority=1)) == ["urgent"]


def test_only_preemptible_work_of_lower_priority_is_evicted():
    site = Site(node("a", cpu=2))
    site.run(job("notebook", priority=-5), job("equal", priority=1, preemptible=True))
    site.run(job("new", priority=1))
    assert site.preempted == {}
    site.run(job("urgent", priority=2))
    assert site.preempted == {"equal": "urgent"}


@pytest.mark.parametrize("small", [4, 60])
def test_the_fewest_are_evicted(small):
    site = Site(node("a", cpu=small + 4), node("b", cpu=4))
    for name in "xy":
        site.put(job(name, cpu=2, preemptible=True, priority=1), "a")
    for n in range(small):
        site.put(job(f"a{n}", preemptible=True), "a")
    for n in range(4):
        site.put(job(f"b{n}", preemptible=True), "b")
    site.run(job("urgent", cpu=4, priority=5))
    assert site.preempted.keys() == {"x", "y"}


def test_among_equals_the_least_work_is_lost():
    site = Site(node("a", cpu=2))
    site.run(job("old", preemptible=True))
    site.now = 100
    site.run(job("young", preemptible=True))
    site.run(job("urgent", priority=1))
    assert site.preempted == {"young": "urgent"}


def test_the_room_is_kept_for_the_preemptor_and_victims_wait_in_their_old_place():
    site = Site(node("a", cpu=2))
    site.run(job("v1", preemptible=True), job("v2", preemptible=True), job("later"))
    site.run(job("urgent", cpu=2, priority=1))
    assert "give way" in site.why("urgent").text
    site.scheduler.set_counted("v1", False)
    assert site.end("v1", requeue=True) == []
    assert site.end("v2", requeue=True) == ["urgent"]
    assert site.end("urgent") == ["v1", "v2"]


def test_nobody_is_evicted_for_room_that_is_already_coming_free():
    site = Site(node("a", cpu=2))
    site.run(job("ending"), job("filler", preemptible=True))
    site.scheduler.set_counted("ending", False)
    site.run(job("urgent", priority=1))
    assert site.preempted == {}
    assert site.end("ending") == ["urgent"]


def test_a_job_behind_the_head_evicts_too():
    site = Site(node("a", cpu=1, gpus=1), node("b", cpu=1))
    site.run(job("notebook", gpu=1), job("filler", preemptible=True))
    site.run(job("head", gpu=1, priority=2), job("next", priority=1))
    assert site.preempted == {"filler": "next"}


def test_a_preemptor_whose_agent_is_lost_looks_elsewhere():
    site = Site(node("a", cpu=1), node("b", cpu=1))
    site.run(job("x", preemptible=True), job("y", preemptible=True))
    site.run(job("urgent", priority=1))
    [victim] = site.preempted
    site.scheduler.put_node(node(site.agents(victim)[0], cpu=1, unavailable="lost"))
    site.run()
    [other] = site.preempted.keys() - {victim}
    assert site.end(other, requeue=True) == ["urgent"]


def site_of_large_jobs(count=2, placement="least-loss", large=None, small=None):
    """Each machine runs one large job, apart from `mixed`, which has one of its two GPUs free."""
    names = [f"whole{n}" for n in range(count)]
    site = Site(*(node(name, gpus=2) for name in [*names, "mixed"]), placement=placement)
    for name in names:
        site.put(job(name, gpu=2, **large or {}), name, g0=1, g1=1)
    fill(site, "mixed", 1, **small or {})
    assert site.run(job("large", gpu=2)) == []
    return site


def test_least_loss_holds_no_gpu_idle_while_one_of_several_large_jobs_may_end():
    site = site_of_large_jobs()
    assert site.run(job("small", gpu=1), job("later", gpu=1)) == ["small"]
    assert site.end("whole1") == ["large"]


def test_least_loss_drains_a_machine_once_no_large_job_has_ended_for_hours():
    site = site_of_large_jobs()
    assert site.run(job("small", gpu=1), job("later", gpu=1)) == ["small"]
    site.now = 11 * 3600
    assert site.run(job("urgent", gpu=2, priority=1)) == []
    assert site.end("urgent") == []
    site.now = 12 * 3600
    assert site.end("mixed0") == []
    assert site.end("small") == ["large"]


def test_least_loss_drains_a_machine_once_few_large_jobs_are_left():
    site = site_of_large_jobs()
    assert site.end("whole0") == ["large"]
    assert site.run(job("next", gpu=2)) == []
    site.scheduler.release("large", site.now)
    site.put(job("single", gpu=1), "whole0", g0=1)
    assert site.run(job("small", gpu=1), job("later", gpu=1)) == ["small"]


@pytest.mark.parametrize(
    "unlike",
    [
        {"count": 1},
        {"placement": "best-fit"},
        {"large": {"interactive": True}},
        {"small": {"interactive": True}},
        {"small": {"time_limit": 600}},
    ],
    ids=str,
)
def test_otherwise_the_machine_that_is_nearest_to_ready_is_drained_at_once(unlike):
    site = site_of_large_jobs(**unlike)
    assert site.run(job("small", gpu=1)) == []
    assert site.end("mixed0") == ["large"]
