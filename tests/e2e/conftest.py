import pytest

from tests.provisioner.frontend import Server
from tests.site import Site

# With no spares, containers can be counted.
TRAITS = {"MemoryPlugin": {"capacity": "5G"}, "AgentConfig": {"warm_kernels": 0}}


@pytest.fixture
def site(short_tmp, docker_host):
    with Site(short_tmp, docker_host, traits=TRAITS) as site:
        yield site


@pytest.fixture
def server(site):
    env = {**site.variables, "LAB_SECRET": "open-sesame", "LAB_ALLOWED": "welcome"}
    server = Server(site.home, env, "--SlotsProvisioner.allowed_variables=LAB_ALLOWED")
    yield server
    server.stop()
