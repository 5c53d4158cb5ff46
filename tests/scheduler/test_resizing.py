from decimal import Decimal

import pytest

from jupyter_slots.core.errors import NotFoundError
from jupyter_slots.core.machine import Device
from jupyter_slots.core.sizes import GIB
from jupyter_slots.scheduler import Placement
from tests.scheduler.site import Site, job, node, quota, slots


def resize(site, job_id, cpu=1, force=False, **amounts):
    return site.scheduler.resize(job_id, slots(cpu=cpu, **amounts), site.now, force=force)


def test_a_job_grows_in_place_and_what_it_gives_back_goes_to_the_line():
    site = Site(node("one", mem="8G"))
    site.run(job("a", mem="2G"))
    assert site.scheduler.headroom("a", "mem") == 6 * GIB
    assert resize(site, "a", mem="7G") == (Placement("one"),)
    assert site.scheduler.used("user", "ann") == slots(cpu=1, mem="7G")
    assert site.run(job("b", mem="4G")) == []
    resize(site, "a", mem="4G")
    assert site.run() == ["b"]
    site.end("a", "b")
    assert site.scheduler.pool_usage("default")[1] == slots()


def test_growth_is_refused_with_the_figures_and_changes_nothing():
    site = Site(node("one", mem="8G"), users={"ann": quota(mem="3G")})
    site.run(job("a", mem="2G"), job("b", mem="2G", user="bob"))
    assert resize(site, "a", mem="4G") == (
        "You asked for 4 GiB of memory, but your quota is 3 GiB of memory, with 2 GiB in use. "
        "It can have 3 GiB now."
    )
    assert resize(site, "b", mem="7G") == (
        "You asked for 7 GiB of memory, but too little memory is free on one. "
        "It can have 6 GiB now."
    )
    site.run(job("large", mem="7G", user="cy"))
    assert "is kept for a request that waits" in resize(site, "b", mem="3G")
    assert site.scheduler.headroom("b", "mem") == 0
    assert site.scheduler.occupied("one") == slots(cpu=2, mem="4G")
    assert resize(site, "a", mem="9G", force=True) == (Placement("one"),)
    assert resize(site, "a", mem="8G") == (Placement("one"),)


def test_a_share_changes_only_on_its_own_card():
    site = Site(node("one", gpus=2))
    site.put(job("a", gpu=0.25), "one", g0=0.25)
    site.put(job("b", gpu=0.5), "one", g0=0.5)
    assert site.scheduler.headroom("a", "cuda.shares") == Decimal("0.25")
    assert "It can have 0.5 now" in resize(site, "a", mem="1G", gpu=0.6)
    assert resize(site, "a", mem="1G", gpu=0.5) == (Placement("one", {"g0": Decimal("0.5")}),)
    assert "cannot gain, lose or swap a GPU" in resize(site, "a", mem="1G", gpu=2)
    assert "cannot gain, lose or swap a GPU" in resize(site, "a", mem="1G")


def test_a_card_that_cannot_be_shared_is_kept_whole():
    site = Site(node("one", devices=[Device(id="slice", kind="cuda", divisible=False)]))
    site.run(job("a", gpu=1))
    assert "cannot be shared" in resize(site, "a", mem="1G", gpu=0.5)


def test_every_kernel_of_a_job_needs_the_room():
    site = Site(node("one", cpu=8))
    site.run(job("a", kernels=2, cpu=1))
    assert site.scheduler.headroom("a", "cpu") == 3
    with pytest.raises(NotFoundError):
        resize(site, "unknown")


def test_a_time_limit_is_extended_unless_a_reservation_counts_on_it():
    site = Site(node("one", gpus=1))
    site.run(job("a", gpu=1, time_limit=600))
    site.now = 500
    assert site.scheduler.extend("a", site.now) is None
    site.run(job("b", gpu=1))
    assert site.why("b").expected_start == 1100
    assert "promised its room" in site.scheduler.extend("a", 1000)
    assert site.why("b").expected_start == 1100


def test_a_job_is_wanted_only_if_its_end_would_help_one_that_waits():
    site = Site(node("gpu", gpus=1), node("cpu"), users={"bob": quota(sessions=1)})
    site.run(job("on-gpu", gpu=1), job("on-cpu", user="bob"))
    site.put(job("beside"), "gpu")

    def wanted():
        return {name for name in site.running if site.scheduler.is_wanted(name)}

    assert wanted() == set()
    site.run(job("waits", gpu=0.5))
    assert wanted() == {"on-gpu"}
    site.run(job("over-quota", user="bob"))
    assert wanted() == {"on-gpu", "on-cpu"}


def test_a_check_can_leave_out_the_job_that_would_be_replaced():
    site = Site(node("one", mem="8G"), users={"ann": quota(sessions=1)})
    site.run(job("small", mem="4G"))
    medium = job("medium", mem="6G")
    assert site.scheduler.check(medium, 0, without="small") is None
    assert site.scheduler.check(medium, 0, without="unknown").blocked_by == "quota"
    site.run(job("large", mem="7G", user="bob"))
    assert site.scheduler.check(medium, 0, without="small").blocked_by == "reservation"
    assert site.scheduler.check(job("less", mem="3G", user="bob"), 0, without="large") is None
    assert site.scheduler.used("user", "ann") == slots(cpu=1, mem="4G")
