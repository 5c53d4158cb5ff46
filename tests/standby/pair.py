"""Two managers on one PostgreSQL database, with a real agent and a steady stream of jobs."""

import os
import shlex
import signal
import threading
import time
from contextlib import contextmanager

import urllib3

from jupyter_slots.client import Client, SessionRequest
from jupyter_slots.core.errors import UnavailableError
from jupyter_slots.core.tls import ensure_certificate
from jupyter_slots.store.vault import Vault
from tests.cluster.cluster import Cluster, Machine
from tests.site import Site
from tests.waiting import wait_for

MOST_JOBS = 300


class Manager(Site):
    def __init__(self, folder, address, database_url, certificate, key_file):
        tls = [f"--certfile={certificate.certfile}", f"--keyfile={certificate.keyfile}"]
        traits = {"ManagerConfig": {"database_url": database_url, "key_file": str(key_file)}}
        args = ["--ip", address, "--no-local-agent", *tls]
        super().__init__(folder, personal=False, args=args, traits=traits)
        self.url = f"https://{address}:{self.port}#sha256={certificate.fingerprint}"
        self.pool = urllib3.HTTPSConnectionPool(
            address, self.port, ca_certs=str(certificate.certfile), timeout=2
        )

    def start(self):
        self.launch()
        wait_for(lambda: self.health("/health/live") == 200)
        return self

    def health(self, path="/health"):
        try:
            return self.pool.request("GET", path, retries=False).status
        except urllib3.exceptions.HTTPError:
            return None

    def signal(self, number):
        os.kill(self.process.pid, number)


class Pair(Cluster):
    def __init__(self, folder, host, database_url):
        super().__init__(folder, [host])
        certificate = ensure_certificate(folder / "tls", [host.gateway])
        Vault(folder / "database.key")
        self.managers = [
            Manager(folder / name, host.gateway, database_url, certificate, folder / "database.key")
            for name in ("first", "second")
        ]
        self.site = self.managers[0]
        self.urls = ",".join(manager.url for manager in self.managers)
        self.machine = Machine(self, host, "host-1", "2G")
        self.machines = [self.machine]

    def __enter__(self):
        try:
            for manager in self.managers:
                manager.start()
            own = wait_for(lambda: self.site.manager)
            self.keypair = own.access_key, own.secret_key
            self.site.client = Client(self.urls, *self.keypair)
            self._describe_site()
            token = shlex.split(self.site.cli("agent", "token").stdout)[-1]
            self.machine.start("--manager", self.urls, "--token", token, "--name", "host-1")
            self.machine.until("READY")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for manager in self.managers:
            if manager.process:
                manager.process.kill()
                manager.process.wait()
                print(manager.log.read_text()[-5000:])
        if self.machine.process:
            self.machine.remove()

    def variables(self, user):
        keypair = self._keypairs[user]
        names = ("JUPYTER_SLOTS_URL", "JUPYTER_SLOTS_ACCESS_KEY", "JUPYTER_SLOTS_SECRET_KEY")
        return dict(zip(names, (self.urls, keypair.access_key, keypair.secret_key), strict=True))

    def leader(self):
        return wait_for(lambda: next((m for m in self.managers if m.health() == 200), None))

    def run_job(self, user="alice"):
        """The id of a job that has been accepted and started. Each run leaves a line in a file."""
        request = SessionRequest(kind="batch", slots={"cpu": 0.1, "mem": "32M"})
        argv = ["sh", "-c", f"echo {request.id} >>~/runs"]
        client, deadline = self.client(user), time.monotonic() + 90
        while time.monotonic() < deadline:
            try:
                session = client.create_session(request.model_copy(update={"argv": argv}))
                if session.started_at or session.status.finished:
                    return session.id
            except UnavailableError:
                pass
            time.sleep(0.1)
        raise TimeoutError(f"Job {request.id} did not start.")

    @contextmanager
    def load(self):
        """Yields the ids of the jobs that have been run meanwhile."""
        accepted, done = [], threading.Event()

        def submit():
            while not done.wait(0.2) and len(accepted) < MOST_JOBS:
                accepted.append(self.run_job())

        threads = [threading.Thread(target=submit) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            yield accepted
        finally:
            done.set()
            for thread in threads:
                thread.join()

    @contextmanager
    def leader_killed(self):
        leader = self.leader()
        leader.signal(signal.SIGKILL)
        leader.process.wait()
        yield
        leader.start()

    @contextmanager
    def leader_frozen(self):
        leader = self.leader()
        leader.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            leader.signal(signal.SIGCONT)
        wait_for(lambda: leader.health() == 503)

    @contextmanager
    def database_restarted(self, postgres):
        postgres.stop()
        postgres.start()
        yield
