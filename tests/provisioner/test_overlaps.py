"""Restarts, and whatever arrives while one is under way."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provisioner.conftest import SMALL, WHOLE_MACHINE
from tests.provisioner.frontend import Server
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


def test_a_death_is_met_at_once_and_a_kernel_that_is_given_up_on_frees_its_slots(site, tmp_path):
    limits = "--KernelRestarter.time_to_dead=600", "--KernelRestarter.restart_limit=1"
    server = Server(tmp_path, site.variables, *limits)
    try:
        notebook = server.open(SMALL)
        for state in ("restarting", "dead"):
            assert "status 3" in notebook.run("import os; os._exit(3)").error
            status = {"execution_state": state}
            notebook.until(lambda status=status: status in notebook.heard("status"))
        wait_for(lambda: not site.sessions())
    finally:
        server.stop()
    assert "Traceback" not in server.log.read_text()


def test_a_size_chosen_during_a_restart_keeps_the_session(restarting, server, site):
    [before] = site.sessions()
    path = f"/slots/lab/kernels/{restarting.kernel_id}/choice"
    wait_for(lambda: site.sessions()[0].kernels[0].generation == 1)
    assert server.call("POST", path, WHOLE_MACHINE) == {"running": before.id}
    assert [(s.id, s.status) for s in site.sessions()] == [(before.id, "RUNNING")]


def test_a_restart_applies_only_a_choice_that_a_resize_did_not(server, site):
    notebook, limit = server.open(SMALL), "import os; print(int(os.environ['MEM_LIMIT']) >> 20)"
    notebook.run("1")
    [session] = site.sessions()
    path = f"/slots/lab/kernels/{notebook.kernel_id}/choice?resized="

    site.client.resize(session.id, slots={"mem": "400M"})
    server.call("PUT", f"{path}true", {"slots": {"cpu": 0.5, "mem": "400M"}})
    site.client.resize(session.id, slots={"mem": "500M"})
    notebook.restart()
    assert notebook.run(limit).stdout == "500"

    server.call("PUT", f"{path}false", {"slots": {"cpu": 0.5, "mem": "400M"}})
    notebook.restart()
    assert notebook.run(limit).stdout == "400"


@pytest.mark.slow
def test_a_shutdown_at_any_moment_after_a_death_succeeds(server, site):
    for moment in range(40):
        notebook = server.open(SMALL)
        assert "status 3" in notebook.run("import os; os._exit(3)").error
        time.sleep(moment / 100)
        notebook.shut_down()
        wait_for(lambda: not site.sessions())
