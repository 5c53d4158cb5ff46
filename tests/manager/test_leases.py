import subprocess
import sys

import pytest

from jupyter_slots.core.processes import this_process
from jupyter_slots.core.requests import AgentChange, ClientProcess

ELSEWHERE = ClientProcess(host="another machine", pid=1, started=0)
SAY_WHO = """
from jupyter_slots.core.processes import this_process
print(this_process().model_dump_json(), flush=True)
input()
"""


@pytest.fixture
def database():
    return {}


@pytest.fixture
def mortal():
    """A client process, and a function that kills it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SAY_WHO], **pipes) as process:
        client = ClientProcess.model_validate_json(process.stdout.readline())
        yield client, lambda: (process.kill(), process.wait())
        process.kill()


def after(bench, agent, session, seconds, **activity):
    """The session's status once this long has passed and its agent has spoken since."""
    bench.pass_time(seconds)
    agent.beat(**activity)
    bench.pass_time(1.5)
    return bench.client.session(session.id).status


def test_a_dead_clients_idle_and_waiting_sessions_end(bench, mortal):
    client, kill = mortal
    agent = bench.add_agent()
    running, waiting = (bench.submit(client=client, slots={"mem": "10G"}) for _ in range(2))
    assert after(bench, agent, running, 10**5, idle_for=10**5) == "RUNNING"
    kill()
    after(bench, agent, running, 2, idle_for=5)
    assert bench.until(running, "TERMINATED").cause == "abandoned"
    assert bench.client.session(waiting.id).status == "CANCELLED"


def test_a_running_cell_finishes_and_its_result_is_kept_for_a_day(bench, mortal):
    client, kill = mortal
    agent = bench.add_agent()
    session = bench.until(bench.submit(client=client), "RUNNING")
    agent.beat(idle_for=100)  # Stale news, from before the cell, must not end it.
    kill()
    assert after(bench, agent, session, 2, busy=True) == "RUNNING"
    assert after(bench, agent, session, 10**5, busy=True) == "RUNNING"
    assert after(bench, agent, session, 10, idle_for=1) == "RUNNING"
    bench.restart()
    agent.connect()
    assert after(bench, agent, session, 10, idle_for=86000) == "RUNNING"
    after(bench, agent, session, 10, idle_for=86401)
    bench.until(session, "TERMINATED")


def test_a_silent_client_gets_a_grace_that_polling_renews(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(client=ELSEWHERE), "RUNNING")
    assert after(bench, agent, session, 1500, idle_for=1600) == "RUNNING"
    bench.client.session(session.id, wait=0.01)
    assert after(bench, agent, session, 1500, idle_for=3200) == "RUNNING"
    after(bench, agent, session, 400, idle_for=3600)
    assert "silent for 30 min" in bench.until(session, "TERMINATED").reason


def test_a_kernel_that_is_not_known_to_be_idle_is_never_ended(bench):
    bench.add_agent()
    session = bench.until(bench.submit(client=ELSEWHERE), "RUNNING")
    bench.pass_time(10**5)
    assert bench.client.session(session.id).status == "RUNNING"


def test_draining_warns_and_then_ends_only_idle_kernels(bench):
    agent = bench.add_agent()
    session = bench.until(bench.submit(client=this_process()), "RUNNING")
    bench.client.change_agent("node-1", AgentChange(mode="draining"))
    assert after(bench, agent, session, 5000, busy=True) == "RUNNING"
    assert "is being drained" in bench.client.session(session.id).notices[0].text
    after(bench, agent, session, 700, idle_for=700)
    assert "draining" in bench.until(session, "TERMINATED").reason
