"""Shells on a machine whose agent or engine is killed."""

import signal
import subprocess

import pytest

from jupyter_slots.core.messages import Phase
from tests.agent.harness import is_running
from tests.agent.kernels.test_contract import sleeper
from tests.agent.kernels.test_shells import activity, client_for
from tests.agent.piped import PipedSite
from tests.waiting import wait_for


def silent_command(site, plan):
    """Its client, and a word of its command line. A closed pipe does not end such a command."""
    argv = sleeper().split()
    client = subprocess.Popen(client_for(site, plan, *argv), stdin=subprocess.DEVNULL)
    wait_for(lambda: is_running(argv[1]))
    return client, argv[1]


def test_a_command_that_a_killed_agent_left_is_hung_up_by_the_next(make_site, runtime):
    site = make_site(kind=PipedSite, prefix=["nohup"], **runtime)
    client, word = silent_command(site, plan := site.shell(sleeper()))
    site.kill()
    assert client.wait(60) != 0
    site.start()
    wait_for(lambda: not is_running(word), 20)
    assert site.reports(plan)[-1].phase is Phase.RUNNING


@pytest.mark.slow
def test_signals_and_hang_ups_wait_for_an_engine_that_is_away(make_site, make_engine):
    engine = make_engine(options=["--live-restore"])
    site = make_site(runtime="docker", docker_host=engine.docker_host)
    plan = site.shell(sleeper())
    (signalled, _), (lost, word) = silent_command(site, plan), silent_command(site, plan)
    engine.kill()
    activity(site, plan)  # by then the agent has noticed
    signalled.terminate()
    lost.kill()
    lost.wait()
    late = subprocess.Popen(client_for(site, plan, "sh", "-c", "exit 4"), stdin=subprocess.DEVNULL)
    wait_for(lambda: activity(site, plan).shells == 2)
    engine.start()
    assert (signalled.wait(20), late.wait(20)) == (128 + signal.SIGTERM, 4)
    wait_for(lambda: not is_running(word), 20)
