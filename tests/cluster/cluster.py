"""A shared site of several test hosts, put together with the commands that an admin types."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest import mock

import docker
from jupyter_client import KernelManager

from jupyter_slots.agent.runtimes.docker import AGENT_LABEL
from jupyter_slots.client import Client
from tests.remote.cells import Notebook
from tests.site import Site
from tests.testbed.machine import free_port
from tests.waiting import wait_for

USERS = ("alice", "bob")
IMAGE = "slots-test/python"
IMPATIENT = {"heartbeat_interval": 0.3, "disconnected_after": 4, "lost_after": 6}


class Machine:
    """One host's agent."""

    def __init__(self, cluster, host, name, memory):
        self.host, self.name, self._site = host, name, cluster.site
        self.state_dir = cluster.folder / "agents" / name
        self.log = cluster.folder / f"{name}.log"
        self._options = [f"--state-dir={self.state_dir}", f"--MemoryPlugin.capacity={memory}"]
        self.port = free_port()  # other tests' agents share the host
        self.process = None

    def join(self):
        printed = shlex.split(self._site.cli("agent", "token").stdout)
        assert printed[:3] == ["jupyter", "slots", "agent"]
        self.start(*printed[3:], "--name", self.name)

    def start(self, *args):
        command = [*self.host.prefix, sys.executable, "-m", "jupyter_slots", "agent"]
        # Nothing answers at this proxy, so any use of it would show.
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), "http://127.0.0.1:9")
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *self._options, f"--Gateway.port={self.port}", *args],
                env={**os.environ, **proxies},
                stdout=log,
                stderr=log,
            )

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    @property
    def status(self):
        return next((a.status for a in self._site.client.agents() if a.name == self.name), None)

    def until(self, status):
        def reached():
            found = self.status == status
            assert found or self.process.poll() in (None, 0, -9), self.log.read_text()
            return found

        wait_for(reached, 120)

    @contextmanager
    def engine(self):
        with closing(docker.APIClient(self.host.docker_host, timeout=20)) as api:
            yield api

    @property
    def _ours(self):
        return {"label": f"{AGENT_LABEL}={(self.state_dir / 'id').read_text().strip()}"}

    def containers(self, **options):
        with self.engine() as api:
            return api.containers(filters=self._ours, **options)

    def remove(self):
        self.stop()
        print(self.log.read_text(errors="replace")[-10_000:])
        with suppress(FileNotFoundError, docker.errors.DockerException), self.engine() as api:
            for container in self.containers(all=True):
                api.remove_container(container, force=True)
            for network in api.networks(filters=self._ours):
                api.remove_network(network["Id"])


class Cluster:
    """The manager is on this machine, and each host offers `memory`. Use it in a `with`."""

    def __init__(self, folder, hosts, memory="2G", timing=None):
        self.folder = folder
        folder.chmod(0o755)
        self.site = Site(
            folder / "manager",
            personal=False,
            args=["--ip", hosts[0].gateway, "--no-local-agent"],
            traits={"ManagerConfig": timing or {}},
        )
        self.machines = [
            Machine(self, host, f"host-{n}", memory) for n, host in enumerate(hosts, 1)
        ]
        self._exit = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self._take_down)
            self.site.start()
            self._describe_site()
            for machine in self.machines:
                machine.join()
            for machine in self.machines:
                machine.until("READY")
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit.close()

    def home(self, user):
        return self.folder / "homes" / user

    def variables(self, user):
        """All that a user's own machine is given."""
        return {
            "JUPYTER_SLOTS_URL": self.site.manager.url,
            "JUPYTER_SLOTS_ACCESS_KEY": self._keypairs[user].access_key,
            "JUPYTER_SLOTS_SECRET_KEY": self._keypairs[user].secret_key,
        }

    def client(self, user):
        return Client(*self.variables(user).values())

    @contextmanager
    def only(self, machine):
        """Send new work to this machine alone."""
        others = [other.name for other in self.machines if other is not machine]
        for name in others:
            self.site.client.call("PATCH", f"/agents/{name}", dict, {"mode": "paused"})
        yield
        for name in others:
            self.site.client.call("PATCH", f"/agents/{name}", dict, {"mode": "active"})

    def notebook(self, user, machine):
        with self.only(machine), mock.patch.dict(os.environ, self.variables(user)):
            return RemoteNotebook(self.home(user))

    def _describe_site(self):
        homes = str(self.home("{user}"))
        users = {user: {"uid": uid} for uid, user in enumerate(USERS, 41_001)}
        for user, entry in users.items():
            self.home(user).mkdir(parents=True)
            os.chown(self.home(user), entry["uid"], entry["uid"])
        description = {
            "settings": {"home": homes},
            "users": users,
            "presets": {"small": {"slots": {"cpu": 0.5, "mem": "256M"}}},
            "environments": {"python": {"image": IMAGE}},
            "mounts": {"home": {"source": homes}},
        }
        self.site.client.apply(description)
        self._keypairs = {user: self.site.client.create_keypair(user) for user in USERS}

    def _take_down(self):
        try:
            self.site.close()
        finally:
            for machine in self.machines:
                if machine.process:
                    machine.remove()


class RemoteNotebook(Notebook):
    """A slots kernel, started as papermill would start it. Use it in a `with`."""

    def __init__(self, folder, kernel_name="slots-python3"):
        self.manager = KernelManager(kernel_name=kernel_name)
        self.manager.start_kernel(cwd=folder)
        super().__init__(self.manager.client())
        self.client.start_channels(hb=False)
        with ExitStack() as unless_ready:
            unless_ready.push(self)
            self.client.wait_for_ready(120)
            unless_ready.pop_all()

    def run_unless_dead(self, code, timeout):
        """None if the kernel died before the cell reached it, as nothing here restarts one."""
        request = self.client.execute(code)

        def answered():
            return self.messages(request, "execute_reply")

        wait_for(lambda: answered() or not self.manager.is_alive(), timeout)
        return self.finish(request, timeout) if answered() else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
