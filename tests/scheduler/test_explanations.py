from decimal import Decimal

import pytest

from jupyter_slots.core.machine import Device
from jupyter_slots.scheduler.wording import ordinal
from tests.scheduler.site import Site, job, node


@pytest.mark.parametrize(("limit", "second"), [(None, None), (300, 1500)])
def test_each_waiter_has_a_position_and_an_estimate_only_where_limits_give_one(limit, second):
    site = Site(node("gpu-01", gpus=1))
    site.run(job("holder", gpu=1, time_limit=1200, user="bob"))
    site.now = 600
    site.run(job("first", gpu=1, time_limit=limit), job("second", gpu=1))
    assert site.why("first").text == (
        "Waiting for a GPU (1st in line, about 10 min). You asked for 1; all are in use."
    )
    why = site.why("second")
    assert (why.position, why.expected_start, why.blocked_by) == (2, second, "capacity")
    assert why.ruled_out == {"short of GPU": 1}
    site.now = 1300
    assert "(1st in line, any moment)" in site.why("first").text


def test_one_small_machine():
    site = Site(node("laptop", cpu=4, mem="16G"))
    site.run(job("notebook", mem="7.4G"), job("large", mem="14G"), job("small"), job("cpus", cpu=4))
    assert site.why("large").text == (
        "Waiting for memory (1st in line). You asked for 14 GiB; 8.6 GiB is free on laptop."
    )
    assert site.why("small").blocked_by == "reservation"
    assert site.why("small").text == (
        "Waiting for its turn (2nd in line). "
        "There is room, but it is kept for a request that is ahead in line."
    )
    assert site.why("cpus").text == (
        "Waiting for CPU (3rd in line). You asked for 4; 3 are free on laptop."
    )


def test_agents_are_counted_under_the_first_cause_that_rules_them_out():
    faulty = [Device(id="g0", kind="cuda", fault="too hot")]
    site = Site(
        node("cpu-01"),
        node("cpu-02"),
        node("gpu-01", gpus=1),
        node("gpu-02", gpus=1),
        node("paused", gpus=1, unavailable="paused"),
        node("tiny", cpu=1, gpus=1),
        node("faulty", devices=faulty),
    )
    site.put(job("secret-a", gpu=0.9, user="bob"), "gpu-01", g0=0.9)
    site.put(job("secret-b", gpu=0.6, user="bob"), "gpu-02", g0=0.6)
    site.run(job("mine", cpu=2, gpu=0.6))
    assert site.why("mine").text == (
        "Waiting for a GPU (1st in line). You asked for 0.6; the largest free piece is 0.4, on "
        "gpu-02. Of 7 machines: 2 without such a GPU, 2 short of GPU, 1 too small, 1 paused, "
        "1 faulty or taken by other programs."
    )
    assert sum(site.why("mine").ruled_out.values()) == 7


def test_a_free_gpu_without_the_cpu_beside_it():
    site = Site(node("a", cpu=8, gpus=1), node("b", cpu=8, gpus=1))
    site.put(job("x", gpu=1), "a", g0=1)
    site.put(job("y", cpu=6), "b")
    site.run(job("mine", cpu=4, gpu=1))
    assert site.why("mine").text.startswith(
        "Waiting for CPU (1st in line). You asked for 4; where the rest would fit, "
        "the most free is 2, on b."
    )


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        ({"gpu": 2}, "2 GPUs (1st in line). You asked for 2; the most free on one machine is 1"),
        (
            {"gpu": 1, "kernels": 2},
            "room (1st in line). You asked for 2 kernels; there is room for 1",
        ),
    ],
)
def test_large_requests(asked, text):
    site = Site(node("a", gpus=2))
    site.run(job("x", gpu=0.5), job("mine", **asked))
    assert site.why("mine").text.startswith(f"Waiting for {text}")


@pytest.mark.parametrize(
    ("nodes", "detail"),
    [
        ([], "None has joined yet."),
        ([node("a", gpus=1, unavailable="paused")], "It could run, but a is paused."),
        (
            [node("a", devices=[Device(id="0", kind="cuda", outside=Decimal("0.2"))])],
            "It could run, but a GPU of a is faulty or used by other programs.",
        ),
    ],
)
def test_no_machine_can_take_it_now(nodes, detail):
    site = Site(*nodes)
    site.run(job("mine", gpu=1))
    assert site.why("mine").text == f"Waiting for a machine (1st in line). {detail}"


def test_a_check_says_what_the_wait_would_be_and_changes_nothing():
    site = Site(node("a", gpus=1))
    site.run(job("x", gpu=1), job("y", gpu=1))
    new = job("new", gpu=0.5, priority=1)
    predicted = site.scheduler.check(new, 0)
    assert site.scheduler.next_wakeup(0) is None
    assert site.why("y").position == 1
    site.run(new)
    assert site.why("new") == predicted
    assert site.why("y").position == 2


def test_ordinals():
    numbers = 1, 2, 3, 4, 11, 12, 13, 21, 111
    assert " ".join(map(ordinal, numbers)) == "1st 2nd 3rd 4th 11th 12th 13th 21st 111th"
