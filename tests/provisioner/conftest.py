import shutil

import pytest

from tests.provisioner.frontend import Server
from tests.site import Site
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

SMALL = {"slots": {"cpu": 0.5, "mem": "300M"}}
WHOLE_MACHINE = {"slots": {"cpu": 0.5, "mem": "3G"}}


@pytest.fixture(scope="package")
def site(docker_host):
    folder = short_folder()
    with Site(folder, docker_host, traits={"MemoryPlugin": {"capacity": "3G"}}) as site:
        yield site
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="package")
def running_server(site):
    root = site.folder / "notebooks"
    root.mkdir()
    env = {**site.variables, "MY_SETTING": "mine", "MY_ALLOWED": "yes"}
    server = Server(
        root,
        env,
        "--ZMQChannelsWebsocketConnection.limit_rate=False",
        "--KernelRestarter.time_to_dead=0.3",
        "--SlotsProvisioner.allowed_variables=MY_ALL*",
        f"--SlotsProvisioner.data_folders={site.folder / 'data'}",
    )
    (site.folder / "data").mkdir()
    yield server
    server.stop()


@pytest.fixture
def server(running_server, site):
    """Every test leaves the site empty, and the server's log free of tracebacks."""
    start = running_server.log.stat().st_size
    yield running_server
    running_server.shut_down_kernels()
    said = running_server.log.read_bytes()[start:].decode()
    print(said)
    wait_for(lambda: not site.sessions())
    assert "Traceback" not in said


@pytest.fixture
def blocker(server):
    """A kernel that holds all of the machine's memory."""
    notebook = server.open(WHOLE_MACHINE)
    notebook.run("1")
    return notebook
