"""A Docker engine of the tests' own."""

import os
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import docker
import psutil

from tests.waiting import wait_for

from .image import load_image
from .machine import STANDING, need_program, need_root, run

# An engine in the machine's own network namespace must leave that network as it is.
NO_NETWORK = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]


def answers(docker_host):
    try:
        with closing(docker.DockerClient(docker_host, timeout=30)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def running_engine():
    """The URL of the developer's engine, else of the standing one, if either answers."""
    urls = [
        os.environ.get("DOCKER_HOST"),
        "unix:///var/run/docker.sock",
        Engine(STANDING / "local").docker_host,
    ]
    return next((url for url in urls if url and answers(url)), None)


class Engine:
    """One dockerd, with all that it stores in `folder`.

    With a `prefix` it runs in that network namespace, and has Docker's usual networks.
    Without one, containers can use only the host's network or none.
    """

    def __init__(self, folder, prefix=(), path=None, options=()):
        self.folder = Path(folder)
        self.prefix = list(prefix)
        self.path = path
        self.options = list(options)
        self.docker_host = f"unix://{self.folder}/docker.sock"

    def start(self):
        """Start the engine unless it is running. Images and containers survive a stop."""
        if answers(self.docker_host):
            return self
        need_root("start a Docker engine, as none is running")
        command = [*self.prefix, need_program("dockerd", "docker.io"), "--host", self.docker_host]
        for name in ("config-file", "data-root", "exec-root", "pidfile"):
            command += [f"--{name}", str(self.folder / name)]
        command += self.options + ([] if self.prefix else NO_NETWORK)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "config-file").write_text("{}")
        # A killed engine's processes stay listed until they are reaped, and would pass for alive.
        for stale in ("pidfile", "exec-root/containerd/containerd.pid"):
            (self.folder / stale).unlink(missing_ok=True)
        folders = [self.path, os.environ["PATH"], "/usr/sbin", "/sbin"]
        variables = {"PATH": os.pathsep.join(str(folder) for folder in folders if folder)}
        log = self.folder / "log"
        with log.open("ab") as output:
            subprocess.run(
                ["setsid", "--fork", *command],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                check=True,
            )
        try:
            wait_for(lambda: answers(self.docker_host))
        except TimeoutError:
            raise RuntimeError(f"dockerd did not start:\n{log.read_text()[-2000:]}") from None
        return self

    def load_image(self):
        return load_image(self.docker_host)

    def stop(self):
        self._end(psutil.Process.terminate)

    def kill(self):
        self._end(psutil.Process.kill)

    def remove(self):
        """End the engine and its containers, and delete everything that it stored."""
        if (self.folder / "data-root").exists():
            self.start()  # Containers outlive a killed engine, and only an engine can end them.
            with closing(docker.DockerClient(self.docker_host)) as client:
                for container in client.api.containers(all=True):
                    with suppress(docker.errors.APIError):
                        client.api.remove_container(container, force=True)
            self.stop()
        mounts = (line.split()[1] for line in Path("/proc/mounts").read_text().splitlines())
        for mount in sorted((m for m in mounts if m.startswith(f"{self.folder}/")), reverse=True):
            run("umount", "--lazy", mount)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _end(self, signal):
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            process = psutil.Process(int((self.folder / "pidfile").read_text()))
            if self.docker_host in process.cmdline():
                signal(process)
                wait_for(lambda: process.status() == psutil.STATUS_ZOMBIE)
