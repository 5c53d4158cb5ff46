"""When the manager has a kernel sleep, and what it does with the snapshot."""

import pytest

from jupyter_slots.core.errors import ConflictError, NotFoundError, RefusedError
from jupyter_slots.core.messages import DeleteSnapshot
from jupyter_slots.core.processes import this_process
from jupyter_slots.core.requests import AgentChange, SessionChange
from jupyter_slots.core.site.models import Policy
from tests.manager.harness import Bench
from tests.manager.sites import share

DAY = 86400
THREAD = {"name": "trainer", "what": "a running thread", "cell": 4, "background": True}


@pytest.fixture
def database():
    return {}


def notebook(bench, **fields):
    fields = {"client": this_process(), "can_wake": True, "slots": {"gpu": 1}, **fields}
    return bench.submit(**fields)


def start(bench, gpus=1, **policy):
    bench.client.apply({"policies": {"default": policy}})
    agent = bench.add_agent(gpus=gpus)
    return agent, bench.until(notebook(bench), "RUNNING")


def put_to_sleep(bench, session, **options):
    bench.client.sleep(session.id, **options)
    return bench.until(session, "TERMINATED")


def wake(bench, slept, **fields):
    return notebook(bench, **{"wakes": slept.id, "slots": {}, **fields})


def state(bench, session):
    return bench.client.session(session.id).snapshot.state


def orders(agent):
    return [plan.sleep for plan in agent.plans if plan.sleep]


def deleted(agent):
    return [each.session_id for each in agent.received if isinstance(each, DeleteSnapshot)]


def test_an_idle_kernel_sleeps_at_its_limit_with_no_countdown(bench):
    agent, session = start(bench, idle_timeout="1h")
    bench.client.change_session(session.id, SessionChange(unseen=True))
    early = bench.after(3500, agent, session, idle_for=3500)
    assert (early.status, early.ending, early.snapshot) == ("RUNNING", None, None)
    bench.after(101, agent, session, idle_for=3601)
    slept = bench.until(session, "TERMINATED")
    assert (slept.cause, slept.snapshot.state, slept.snapshot.size) == ("idle", "asleep", 1000)
    assert slept.reason == "It went to sleep at the idle limit of 60 min with no cell run."


@pytest.mark.parametrize(
    ("reclaim", "fields", "beat", "told"),
    [
        ({"sleep": False}, {}, {}, "will be lost. The site's policy does not let it sleep"),
        ({}, {}, {"can_sleep": False}, "will be lost. Only an IPython kernel"),
        ({}, {"can_wake": None}, {}, "will be ended"),
    ],
)
def test_a_kernel_that_cannot_sleep_is_told_before_it_ends(bench, reclaim, fields, beat, told):
    bench.client.apply({"policies": {"default": {"idle_timeout": "1h", "reclaim": reclaim}}})
    agent = bench.add_agent(gpus=1)
    session = bench.until(notebook(bench, **fields), "RUNNING")
    assert told in bench.after(3400, agent, session, idle_for=3400, **beat).ending.text
    bench.after(301, agent, session, idle_for=3701, **beat)
    assert (bench.until(session, "TERMINATED").snapshot, orders(agent)) == (None, [])


def test_a_little_used_kernel_sleeps(bench):
    agent, session = start(bench, reclaim={"utilisation": {"gpu": 5, "grace": 0, "window": "10m"}})
    for _ in range(6):
        bench.after(160, agent, session, gpu=0.01)
    assert bench.until(session, "TERMINATED").snapshot.state == "asleep"


def test_a_drain_puts_idle_kernels_to_sleep(bench):
    agent, session = start(bench)
    bench.client.change_agent("node-1", AgentChange(mode="draining"))
    bench.after(601, agent, session, idle_for=601)
    assert "draining" in bench.until(session, "TERMINATED").snapshot.reason


@pytest.mark.parametrize(
    ("busy", "outcome", "snapshot"),
    [(False, "saved", "asleep"), (False, "failed", "failed"), (True, "saved", None)],
)
def test_at_a_time_limit_only_an_idle_kernel_sleeps(bench, busy, outcome, snapshot):
    def age(manager):
        manager.sessions.live[session.id].started_at -= 3601

    agent, session = start(bench, time_limit="1h")
    agent.sleep = {"outcome": outcome}
    agent.beat(busy=busy)
    bench.run(age)
    for step in range(8):
        bench.after(61, agent, session, busy=busy, idle_for=100 + 61 * step)
    ended = bench.until(session, "TERMINATED")
    assert (ended.cause, ended.snapshot and ended.snapshot.state) == ("time-limit", snapshot)
    assert all(order.allow_background for order in orders(agent))


def test_a_time_limit_waits_for_word_from_an_agent_that_is_briefly_away(bench):
    agent, session = start(bench, time_limit="1h")
    agent.disconnect()
    began = session.started_at.timestamp() - 3601
    bench.run(lambda manager: setattr(manager.sessions.live[session.id], "started_at", began))
    for _ in range(3):
        bench.pass_time(1)
    agent.connect()
    bench.after(1, agent, session, idle_for=100)
    assert bench.until(session, "TERMINATED").snapshot.state == "asleep"


def test_what_a_waking_lacked_is_told_though_it_sleeps_again_before_any_cell(bench):
    agent, session = start(bench)
    agent.wake = {"outcome": "loaded", "failed": [{"name": "model", "what": "no module"}]}
    woken = bench.until(wake(bench, put_to_sleep(bench, session)), "RUNNING")
    put_to_sleep(bench, woken)
    agent.wake = {"outcome": "loaded"}
    again = bench.until(wake(bench, woken), "RUNNING")
    assert "model: no module" in again.notices[0].text
    assert state(bench, session) == "kept"


def test_a_move_to_a_machine_that_has_gone_wakes_elsewhere(bench):
    _, session = start(bench)
    bench.add_agent("node-2", gpus=1)
    slept = put_to_sleep(bench, session, move={"agent": "node-2"})
    bench.client.remove_agent("node-2", force=True)
    assert bench.until(wake(bench, slept), "RUNNING").agent == "node-1"


def test_a_save_that_never_ends_does_not_escape_a_time_limit(bench):
    def age(seconds):
        bench.run(lambda manager: setattr(manager.sessions.live[session.id], "renewed_at", seconds))

    agent, session = start(bench, time_limit="1h")
    agent.sleep = {"outcome": "saving"}
    bench.client.sleep(session.id)
    for past_it, status in [(60, "RUNNING"), (1900, "TERMINATED")]:
        age(session.started_at.timestamp() - 3600 - past_it)
        for _ in range(3):
            bench.after(1, agent, session, idle_for=100)
        assert bench.client.session(session.id).status == status


def test_background_work_keeps_a_kernel_awake_until_the_hard_limit(bench):
    agent, session = start(bench, idle_timeout="1h")
    agent.sleep = {"outcome": "refused", "unsaved": [THREAD]}
    for idle_for in (3601, 3602, 3603):
        awake = bench.after(1, agent, session, idle_for=idle_for)
    assert (awake.status, awake.ending, len(orders(agent))) == ("RUNNING", None, 1)
    assert "trainer: a running thread, from cell [4]" in awake.notices[0].text
    bench.after(601, agent, session, idle_for=4204)
    assert [order.allow_background for order in orders(agent)] == [False, False]

    agent.sleep = {"outcome": "saved", "unsaved": [THREAD]}
    bench.after(DAY, agent, session, idle_for=DAY + 4204)
    slept = bench.until(session, "TERMINATED")
    assert "trainer" in bench.until(wake(bench, slept), "RUNNING").notices[0].text


def test_a_kernel_that_cannot_be_saved_is_ended_only_at_the_hard_limit_and_warned(bench):
    agent, session = start(bench, idle_timeout="1h")
    agent.sleep = {"outcome": "failed", "error": "The disk is full."}
    bench.after(3601, agent, session, idle_for=3601)
    assert "The disk is full." in bench.after(1, agent, session, idle_for=3602).notices[0].text
    bench.after(DAY, agent, session, idle_for=DAY + 3602)
    assert bench.after(61, agent, session, idle_for=DAY + 3663).ending is None
    bench.after(61, agent, session, idle_for=DAY + 3724)
    assert "will be lost" in bench.after(1, agent, session, idle_for=DAY + 3725).ending.text
    assert [order.allow_background for order in orders(agent)][-3:] == [True] * 3
    bench.after(301, agent, session, idle_for=DAY + 4026)
    assert bench.until(session, "TERMINATED").cause == "idle"


@pytest.mark.parametrize("timeout", [{}, {"idle_timeout": "1m"}])
def test_only_as_many_sleep_as_a_waiter_needs_the_longest_idle_first(bench, timeout):
    agent, first = start(bench, gpus=4, reclaim={"only_when_wanted": True}, **timeout)
    sessions = [first, *(bench.until(notebook(bench), "RUNNING") for _ in range(3))]
    idle_for = dict(zip((s.kernels[0].id for s in sessions), (200, 900, 30, 500), strict=True))
    bench.after(900, agent, first, idle_for=idle_for)
    too_large = bench.submit(kind="batch", slots={"gpu": 4})
    bench.after(0, agent, first, idle_for=idle_for)
    assert orders(agent) == []
    bench.client.cancel(too_large.id)

    agent.sleep = {"outcome": "saving"}
    waiter = bench.submit(kind="batch", slots={"gpu": 2})
    for _ in range(3):
        waiter = bench.after(0, agent, waiter, idle_for=idle_for)
    assert "An idle kernel is going to sleep to make room." in waiter.reason
    saving = [bench.client.session(session.id).snapshot is not None for session in sessions]
    assert saving == [False, True, False, True]


def test_a_waking_takes_the_old_size_and_ends_the_snapshot_once_its_client_has_it(bench):
    agent, session = start(bench)
    slept = put_to_sleep(bench, session)
    bench.restart()
    agent.connect()
    woken = bench.until(wake(bench, slept), "RUNNING")
    assert (woken.slots, woken.wakes, woken.notices) == (slept.slots, slept.id, [])
    assert agent.plans[-1].wake_from == orders(agent)[0].folder
    with pytest.raises(ConflictError, match="waking this notebook already"):
        wake(bench, slept)

    bench.client.cancel(woken.id)
    bench.until(woken, "TERMINATED")
    assert (state(bench, slept), deleted(agent)) == ("asleep", [])
    again = bench.until(wake(bench, slept), "RUNNING")
    bench.client.change_session(again.id, SessionChange(woken=True))
    assert (state(bench, slept), deleted(agent)) == ("woken", [slept.id])
    assert list(bench.client.sessions(asleep=True)) == []


def test_a_snapshot_that_its_waker_used_up_is_not_kept_though_no_client_said_so(bench):
    agent, session = start(bench)
    slept = put_to_sleep(bench, session)
    woken = bench.until(wake(bench, slept), "RUNNING")
    bench.client.cancel(woken.id)
    bench.until(woken, "TERMINATED")

    agent.wake = {"outcome": "missing"}  # the waker deleted the files at its first cell
    again = bench.until(wake(bench, slept), "RUNNING")
    assert again.notices[0].text == (
        "This is a new kernel, without the variables that were saved. "
        f"Session {woken.id[:8]} has woken it."
    )
    bench.client.change_session(again.id, SessionChange(woken=True))
    assert (state(bench, slept), list(bench.client.sessions(asleep=True))) == ("woken", [])


@pytest.mark.parametrize("report", [{"outcome": "missing"}, None], ids=["no files", "older agent"])
def test_it_wakes_where_it_slept_if_another_machine_cannot_load_it(bench, report):
    _, session = start(bench)
    slept = put_to_sleep(bench, session)
    blocker = bench.until(notebook(bench), "RUNNING")
    other = bench.add_agent("node-2", gpus=1)
    other.wake = report
    waking = wake(bench, slept)
    bench.run(lambda manager: None)
    assert "wakes on node-1" in bench.until(waking, "PENDING").notices[0].text
    assert (len(other.plans), state(bench, slept)) == (1, "waking")
    bench.client.cancel(blocker.id)
    assert bench.until(waking, "RUNNING").agent == "node-1"


def test_a_move_that_could_never_run_leaves_the_kernel_awake(bench):
    agent, session = start(bench)
    bench.add_agent("node-2")
    with pytest.raises(RefusedError, match="on node-2, which cannot give that"):
        bench.client.sleep(session.id, move={"agent": "node-2"})
    assert orders(agent) == []
    slept = put_to_sleep(bench, session, move={"agent": "node-2", "slots": {"gpu": 0}})
    moved = bench.until(wake(bench, slept), "RUNNING")
    assert (moved.agent, set(moved.slots)) == ("node-2", {"cpu", "mem"})


def test_an_old_snapshot_is_deleted_only_after_a_warning(bench):
    def pass_days(days):
        def age(manager):
            manager.sessions.lookup(session.id).snapshot_until -= days * DAY

        bench.run(age)
        bench.pass_time(61)
        return bench.client.session(session.id).snapshot

    agent, session = start(bench)
    put_to_sleep(bench, session)
    assert not pass_days(22).expires_soon
    warned = pass_days(100)  # as when no manager ran
    assert (warned.state, warned.expires_soon) == ("asleep", True)
    assert pass_days(6).state == "asleep"
    agent.disconnect()
    assert (pass_days(2).state, deleted(agent)) == ("discarded", [])
    agent.connect()
    bench.pass_time(61)
    assert deleted(agent) == [session.id]
    assert "deleted after 30 d" in wake(bench, session).notices[0].text


def test_a_snapshot_is_its_owners_alone(tmp_path):
    with Bench(tmp_path) as bench:
        users = share(bench.client, bench.url, users={"ann": {}, "bo": {}})
        bench.add_agent(gpus=1)
        session = bench.until(notebook(bench, by=users["ann"], argv=[]), "RUNNING")
        with pytest.raises(NotFoundError):
            users["bo"].sleep(session.id)
        assert "an admin" in put_to_sleep(bench, session).reason
        for client in (users["bo"], bench.client):
            with pytest.raises(NotFoundError):
                wake(bench, session, by=client, argv=[])
        assert [len(list(each.sessions(asleep=True))) for each in users.values()] == [1, 0]


def test_an_older_client_is_sent_no_key_of_sleep(bench):
    bench.client.apply({"policies": {"default": {"reclaim": {"sleep": False}}}})
    assert not bench.client.entries(Policy)["default"].reclaim.sleep
    assert not bench.client.site().policies["default"].reclaim.sleep
    for path in ("/site", "/site/policies"):
        assert "sleep" not in str(bench.client.call("GET", path, dict))
