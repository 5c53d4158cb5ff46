from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import text

from jupyter_slots.cli import logs
from jupyter_slots.client import SessionRequest
from jupyter_slots.core.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    RefusedError,
    SlotsError,
    UnavailableError,
)
from jupyter_slots.core.messages import Exit, Expect, Forget, Interrupt, Phase, Progress, Stop
from jupyter_slots.core.requests import SessionChange
from jupyter_slots.core.statuses import Cause
from jupyter_slots.manager.callers import Caller
from tests.waiting import wait_for

BIG = {"slots": {"mem": "10G"}}


def test_a_session_runs_and_ends_with_its_history(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(name="a.ipynb"), "RUNNING")
    assert session.slots.to_json() == {"cpu": "1", "mem": str(2 * 2**30)}
    assert [(plan.argv, plan.key) for plan in agent.plans] == [(["kernel"], "a-key")]

    bench.client.cancel(session.id)
    assert bench.until(session, "TERMINATED").cause == "stopped"
    assert [event.data["status"] for event in bench.client.history(session.id)] == [
        *("PENDING", "PREPARING", "RUNNING", "TERMINATING", "TERMINATED")
    ]
    assert Forget(kernel_id=session.kernels[0].id) in agent.received


def test_the_same_request_twice_starts_one_kernel(bench):
    agent = bench.add_agent()
    first = bench.until(bench.submit(), "RUNNING")
    assert bench.submit(id=first.id).id == first.id
    assert len(agent.plans) == 1


def test_slots_return_only_when_the_agent_confirms_the_end(bench):
    agent = bench.add_agent()
    first = bench.until(bench.submit(**BIG), "RUNNING")
    second = bench.submit(**BIG)
    assert (second.status, second.position) == ("PENDING", 1)
    assert "memory" in second.reason

    agent.obedient = False
    assert bench.client.cancel(first.id).status == "TERMINATING"
    assert bench.client.session(second.id).status == "PENDING"
    agent.report(first.kernels[0].id, Phase.GONE)
    assert bench.client.session(second.id).status == "PREPARING"


def test_what_could_never_run_is_refused_and_leaves_nothing(bench):
    bench.add_agent(gpus=8)
    with pytest.raises(RefusedError, match=r"9.*8"):
        bench.submit(slots={"gpu": 9})
    assert list(bench.client.sessions()) == []


def test_a_failed_start_says_why_and_frees_its_slots(bench):
    agent = bench.add_agent()
    agent.obedient = False
    session = bench.submit(image="absent")
    kernel = session.kernels[0].id
    agent.report(kernel, Phase.PULLING, progress=Progress(done=1, total=2))
    assert bench.client.session(session.id).reason == "Pulling absent on node-1."
    agent.report(kernel, Phase.GONE, exit=Exit(cause=Cause.START_FAILED, message="No such image."))
    assert bench.until(session, "TERMINATED").reason == "No such image."
    assert not next(bench.client.agents()).occupied


def test_a_restart_keeps_its_slots_ahead_of_the_queue(bench):
    agent = bench.add_agent(gpus=1)
    first = bench.until(bench.submit(slots={"gpu": 1}), "RUNNING")
    waiter = bench.submit(slots={"gpu": 1})
    for _ in range(2):
        bench.client.restart(first.id, 1)
    kernel = bench.until(first, "RUNNING").kernels[0]
    assert (kernel.id, kernel.generation, kernel.devices) == (first.kernels[0].id, 1, {"GPU-0": 1})
    assert [plan.generation for plan in agent.plans] == [0, 1]
    assert bench.client.session(waiter.id).status == "PENDING"
    with pytest.raises(ConflictError, match="PENDING"):
        bench.client.restart(waiter.id, 1)


def test_an_interrupt_reaches_the_agent(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(), "RUNNING")
    bench.client.interrupt(session.id)
    assert agent.received[-1] == Interrupt(kernel_id=session.kernels[0].id)


def test_an_interrupt_that_comes_after_its_deadline_is_not_sent(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(), "RUNNING")
    interrupt, hour = Interrupt(kernel_id=session.kernels[0].id), timedelta(hours=1)
    with pytest.raises(ConflictError, match="too late"):
        bench.client.interrupt(session.id, not_after=datetime.now(UTC) - hour)
    assert interrupt not in agent.received
    bench.client.interrupt(session.id, not_after=datetime.now(UTC) + hour)
    assert agent.received[-1] == interrupt


def test_a_cancelled_session_says_who_stopped_it(bench):
    bench.add_agent()
    session = bench.until(bench.submit(), "RUNNING")
    assert session.stopped_by is None
    bench.client.cancel(session.id)
    bench.restart()
    assert bench.client.session(session.id).stopped_by == session.user


def test_a_kernel_that_is_being_removed_is_shown_in_a_phase_that_older_clients_know(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(), "RUNNING")
    agent.report(session.kernels[0].id, Phase.STOPPING)
    shown = bench.client.session(session.id, after=session.version, wait=30)
    kernel = shown.kernels[0]
    assert (shown.status, kernel.phase, kernel.exit) == ("RUNNING", Phase.EXITED, None)


def test_running_out_of_memory_names_the_limit_and_a_larger_preset(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(preset="small"), "RUNNING")
    agent.report(session.kernels[0].id, Phase.EXITED, exit=Exit(cause=Cause.OUT_OF_MEMORY))
    assert bench.client.session(session.id).kernels[0].exit.message == (
        'This kernel ran out of memory (limit 2 GiB, preset "small"). '
        '"medium" has 4 GiB and can start now.'
    )
    assert bench.client.restart(session.id, 1).kernels[0].exit is None


def test_kernels_and_the_order_of_the_queue_survive_a_restart(bench):
    agent = bench.add_agent()
    running = bench.until(bench.submit(**BIG), "RUNNING")
    waiting = [bench.submit(**BIG, variables={"N": str(n)}) for n in range(3)]
    bench.restart()
    assert [bench.client.session(s.id).position for s in waiting] == [1, 2, 3]
    agent.connect()
    assert bench.client.session(running.id).status == "RUNNING"
    bench.client.cancel(running.id)
    bench.until(waiting[0], "RUNNING")
    assert agent.plans[-1].variables == {"N": "0"}


def test_secrets_are_stored_encrypted_and_wiped_at_the_end(bench):
    def stored(manager):
        manager.db.flush()
        tables = ("sessions", "kernels", "events")
        return repr([manager.db.execute(text(f"SELECT * FROM {t}")).all() for t in tables])

    bench.add_agent()
    session = bench.submit(name="visible", key="hidden-key", variables={"A": "hidden-value"})
    bench.until(session, "RUNNING")
    assert "visible" in bench.run(stored)
    assert "hidden-" not in bench.run(stored)
    bench.client.cancel(session.id)
    bench.until(session, "TERMINATED")
    assert bench.run(lambda manager: manager.sessions.lookup(session.id).sealed) is None


def test_a_failed_dependency_cancels_what_needs_it_and_a_stage_waits_for_all(bench):
    agent = bench.add_agent()
    a, b = (bench.submit(kind="batch", stage="prepare") for _ in range(2))
    after_a = bench.submit(kind="batch", after=[a.id])
    after_stage = bench.submit(kind="batch", after_stages=["prepare"])
    bench.restart()
    agent.connect()
    agent.finish(a)
    bench.until(after_a, "RUNNING")
    assert bench.client.session(after_stage.id).status == "PENDING"
    agent.finish(b, code=3)
    assert bench.until(b, "TERMINATED").exit_code == 3
    assert bench.until(after_stage, "CANCELLED").cause == "dependency-failed"
    assert bench.submit(kind="batch", after=[b.id]).status == "CANCELLED"
    with pytest.raises(InvalidError, match="no session in stage"):
        bench.submit(kind="batch", after_stages=["typo"])


def test_what_needs_a_job_that_a_restart_finds_impossible_is_cancelled_too(bench):
    bench.add_agent().disconnect()
    first = bench.submit(kind="batch", **BIG)
    second = bench.submit(kind="batch", after=[first.id])
    bench.add_agent(mem="4G")
    bench.restart()
    assert bench.until(second, "CANCELLED").cause == "dependency-failed"


def test_start_time_and_time_limit(bench):
    bench.add_agent()
    start = datetime.now(UTC) + timedelta(seconds=1)
    session = bench.until(bench.submit(kind="batch", starts_at=start, time_limit=1), "TERMINATED")
    assert session.started_at >= start
    assert (session.cause, session.reason) == (
        "time-limit",
        "It was ended at its time limit of 1 s.",
    )


def test_one_failed_member_ends_the_whole_session(bench):
    agents = {name: bench.add_agent(name) for name in ("a", "b", "c")}
    session = bench.until(bench.submit(kind="batch", kernels=3, **BIG), "RUNNING")
    first, second, third = (agents[kernel.agent] for kernel in session.kernels)
    members = first.plans[0].members
    assert [(m.role, m.number) for m in members] == [("main", 1), ("sub", 1), ("sub", 2)]
    first.finish(session, kernel=0)
    assert bench.client.session(session.id).status == "RUNNING"
    second.finish(session, code=2, kernel=1)
    assert bench.until(session, "TERMINATED").exit_code == 2
    assert Stop(kernel_id=session.kernels[2].id) in third.received


def test_a_preempted_job_queues_again(bench):
    agent = bench.add_agent()
    low = bench.until(bench.submit(kind="batch", preemptible=True, priority=-1, **BIG), "RUNNING")
    high = bench.until(bench.submit(kind="batch", **BIG), "RUNNING")
    [notice] = bench.until(low, "PENDING").notices
    assert "gave way" in notice.text
    agent.finish(high)
    assert bench.until(low, "RUNNING").kernels[0].id != low.kernels[0].id


def test_tasks_are_held_until_a_host_runs_and_then_take_turns(bench):
    agent = bench.add_agent()
    tasks = [bench.submit(kind="batch", into="pilot") for _ in range(4)]
    assert 'named "pilot"' in tasks[0].reason
    hosts = [bench.until(bench.submit(kind="batch", name="pilot"), "RUNNING") for _ in range(2)]
    bench.until(tasks[1], "RUNNING")
    assert [p.inside for p in agent.plans if p.inside] == [h.kernels[0].id for h in hosts]
    bench.restart()
    agent.connect()
    assert bench.client.session(tasks[3].id).position == 2
    agent.finish(tasks[0])
    bench.until(tasks[2], "RUNNING")
    bench.client.cancel(hosts[1].id)
    assert bench.until(tasks[1], "TERMINATED").reason == "The session that it ran in ended."
    assert bench.client.cancel(tasks[3].id).status == "CANCELLED"


def test_pages_and_filters(bench):
    bench.add_agent()
    ids = [bench.submit(name=f"n{n % 2}", **BIG).id for n in range(5)]
    bench.client.cancel(ids[2])

    def listed(**filters):
        return [ids.index(s.id) for s in bench.client.sessions(limit=2, **filters)]

    assert listed() == [4, 3, 2, 1, 0]
    assert listed(finished=False) == [4, 3, 1, 0]
    assert listed(finished=True) == listed(id=ids[2][:9]) == [2]
    assert listed(name="n1") == listed(name="n1", finished=False) == [3, 1]
    assert listed(status="PENDING") == [4, 3, 1]
    with pytest.raises(NotFoundError):
        bench.client.session("../me")


def test_the_stream_of_events_resumes_across_a_restart(bench):
    bench.add_agent()
    start = bench.client.events().next
    session = bench.until(bench.submit(), "RUNNING")
    page = bench.client.events(after=int(start))
    assert [event.data["status"] for event in page.items] == ["PENDING", "PREPARING", "RUNNING"]
    bench.restart()
    bench.client.cancel(session.id)
    resumed = bench.client.events(after=int(page.next), wait=10)
    assert [event.data["status"] for event in resumed.items] == ["TERMINATING"]


def test_a_change_that_fails_half_way_leaves_no_trace(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(), "RUNNING")

    def half_done(manager):
        manager.lifecycle.end(manager.sessions.live[session.id], Cause.STOPPED, "By mistake.")
        raise ZeroDivisionError

    with pytest.raises((ZeroDivisionError, SlotsError)):
        bench.run(half_done)
    wait_for(lambda: agent.link is None and bench.service.leads)
    agent.connect()
    assert bench.client.session(session.id).status == "RUNNING"
    assert not any(isinstance(message, Stop) for message in agent.received)


def test_a_reason_that_quotes_any_output_can_be_stored(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(), "RUNNING")
    exit = Exit(cause=Cause.START_FAILED, message="a\0b")
    agent.report(session.kernels[0].id, Phase.GONE, exit=exit)
    assert bench.until(session, "TERMINATED").reason == "ab"


def test_a_job_that_finishes_as_it_is_preempted_is_not_run_again(bench):
    agent = bench.add_agent()
    low = bench.until(bench.submit(kind="batch", preemptible=True, priority=-1, **BIG), "RUNNING")
    agent.obedient = False
    bench.submit(kind="batch", **BIG)
    bench.until(low, "TERMINATING")
    agent.finish(low)
    ended = bench.until(low, "TERMINATED")
    assert (ended.cause, ended.exit_code) == ("exited", 0)


def test_a_job_cannot_come_to_wait_for_one_that_is_being_cancelled(bench):
    def cancel_and_submit(manager):
        manager.lifecycle.end(manager.sessions.live[first.id], Cause.STOPPED, "Stopped.")
        request = SessionRequest(kind="batch", argv=["true"], after=[second.id])
        return manager.admission.admit(Caller(first.user, "admin", "default"), request).status

    first = bench.submit(kind="batch")
    second = bench.submit(kind="batch", after=[first.id])
    assert bench.run(cancel_and_submit) == "CANCELLED"


def test_a_start_time_past_the_calendar_is_refused(bench):
    with pytest.raises(InvalidError, match="starts_at"):
        bench.submit(starts_at="9999-12-31T23:00:00-05:00")


def test_following_a_job_gives_its_status_although_its_log_is_gone(bench, capsys, monkeypatch):
    monkeypatch.setattr(logs, "_LAST_TRIES", 0)
    agent = bench.add_agent()
    session = bench.until(bench.submit(kind="batch"), "RUNNING")
    agent.finish(session, code=5)
    agent.disconnect()
    assert logs.follow_logs(bench.client, session.id) == (5, False)
    assert "status 5. The log is on node-1, which is not connected" in capsys.readouterr().err


def test_a_call_to_a_stopped_manager_is_refused_and_not_left_waiting(bench):
    stopped = bench.service
    bench.restart()
    with pytest.raises(UnavailableError, match="stopping"):
        bench._await(stopped.run(lambda manager: None))


def test_a_kernel_goes_where_its_owners_spare_is_if_nothing_else_differs(bench):
    bench.add_agent("node-2")
    request = SessionRequest(argv=["kernel"], key="unused")
    assert bench.client.call("POST", "/spares", dict, request) == {"agent": "node-2"}
    bench.add_agent("node-1")
    assert bench.until(bench.submit(), "RUNNING").agent == "node-2"
    assert bench.until(bench.submit(kind="batch"), "RUNNING").agent == "node-1"
    agents = [bench.until(bench.submit(**BIG), "RUNNING").agent for _ in range(2)]
    assert agents == ["node-2", "node-1"]


def test_a_kernel_preloads_its_environments_modules_unless_it_names_others(bench):
    agent = bench.add_agent()
    bench.client.apply(
        {
            "environments": {"data": {"image": "data", "preload": ["pandas"]}},
            "policies": {"default": {"slots": {"cpu": 8, "mem": "10G"}}},
        }
    )
    size = {"environment": "data", "slots": {"cpu": 0.5, "mem": "1G"}}
    for fields in ({}, {"preload": []}, {"kind": "batch"}, {"preload": ["torch"]}):
        session = bench.until(bench.submit(**size, **fields), "RUNNING")
    assert [plan.preload for plan in agent.plans] == [["pandas"], [], [], ["torch"]]
    assert [plan.quota_left["mem"] / 2**30 for plan in agent.plans] == [9, 8, 7, 6]

    for generation, (asked, given) in enumerate([(["a"], ["a"]), ("default", ["pandas"])], 1):
        bench.client.change_session(session.id, SessionChange(preload=asked))
        bench.client.restart(session.id, generation)
        wait_for(
            lambda wanted=(generation, given): (
                (agent.plans[-1].generation, agent.plans[-1].preload) == wanted
            )
        )


def test_a_likely_request_is_passed_to_the_agent_with_room_and_holds_nothing(bench):
    agent = bench.add_agent()
    request = SessionRequest(argv=["kernel"], key="unused", **BIG)
    assert bench.client.call("POST", "/spares", dict, request) == {"agent": "node-1"}
    assert list(bench.client.sessions()) == []
    bench.until(bench.submit(**BIG), "RUNNING")
    assert bench.client.call("POST", "/spares", dict, request) == {"agent": None}

    [expected] = [message.plan for message in agent.received if isinstance(message, Expect)]
    own = {"kernel_id", "session_id", "key", "token"}
    assert expected.model_dump(exclude=own) == agent.plans[0].model_dump(exclude=own)
