"""A restart and whatever arrives while it is under way take turns."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provisioner.conftest import SMALL
from tests.waiting import wait_for


@pytest.fixture
def restarting(server):
    """A notebook whose kernel is slow to leave, in the middle of a restart."""
    notebook = server.open(SMALL)
    leaving = server.root / f"{notebook.name}.leaving"
    notebook.run(
        "import atexit, time\n"
        f"atexit.register(lambda: (open({leaving.name!r}, 'w'), time.sleep(1)))"
    )
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(notebook.restart)
        wait_for(leaving.exists)
        yield notebook
        restart.result()


def test_a_shutdown_during_a_restart_frees_the_slots(restarting, server, site):
    restarting.shut_down()
    assert server.call("GET", "/api/kernels") == []
    wait_for(lambda: not site.sessions())


def test_a_second_restart_follows_the_first(restarting, site):
    restarting.restart()
    assert restarting.run("print('time' in dir())").stdout == "False"
    assert len(site.sessions()) == 1


@pytest.mark.slow
def test_a_shutdown_at_any_moment_after_a_death_succeeds(server, site):
    for moment in range(40):
        notebook = server.open(SMALL)
        assert "status 3" in notebook.run("import os; os._exit(3)").error
        time.sleep(moment / 100)
        notebook.shut_down()
        wait_for(lambda: not site.sessions())
