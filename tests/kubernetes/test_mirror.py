"""A watch on the real API server, over a connection that the test breaks."""

import asyncio
import subprocess

import pytest
from kubernetes.aio.client import Configuration

from jupyter_slots.agent.kubernetes import mirror
from jupyter_slots.agent.kubernetes.api import Api
from tests.remote.cable import Cable
from tests.testbed import kube
from tests.waiting import wait_for

pytestmark = pytest.mark.kubernetes

PATH = "/api/v1/namespaces/kube-public/configmaps"


@pytest.fixture
def port(cluster):
    """On loopback, where the cable can reach the API server."""
    command = [kube.TOOLS / "bin/kubectl", "--kubeconfig", kube.KUBECONFIG, "proxy", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        yield int(proxy.stdout.readline().rpartition(":")[2])
        proxy.kill()


def test_a_watch_survives_a_cut_an_outage_and_an_expired_version(port, monkeypatch):
    monkeypatch.setattr(mirror, "_PAGE", 1)
    asyncio.run(watch_through_faults(port))


async def watch_through_faults(port):
    await (cable := Cable(port)).start()
    direct, api = (Api(Configuration(f"http://127.0.0.1:{p}")) for p in (port, cable.port))
    watched = mirror.Mirror(api, PATH, lambda item: True, lambda name: None, labelSelector="test")

    async def add(name):
        await direct.call("POST", PATH, {"metadata": {"name": name, "labels": {"test": ""}}})

    async def sees(*names):
        await asyncio.to_thread(wait_for, lambda: {n for _, n in [*watched.items]} == set(names))

    await add("a")
    await add("b")
    await watched.fill()
    await sees("a", "b")
    await direct.call("DELETE", f"{PATH}/a")
    # Only a fresh list would remove this.
    watched.version, watched.items["kube-public", "stale"] = "1", True
    following = asyncio.create_task(watched.follow())
    await sees("b")

    cable.cut()
    await add("c")
    await sees("b", "c")

    cable.lose("up", "down")
    cable.cut()
    await direct.call("DELETE", PATH, labelSelector="test")
    assert "cannot be reached" in await asyncio.to_thread(wait_for, lambda: watched.trouble)
    cable.mend()
    await sees()
    assert watched.trouble is None

    following.cancel()
    cable.close()
    await asyncio.gather(api.close(), direct.close())
