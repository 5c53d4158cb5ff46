"""A real site in a folder of its own: a manager process, its local agent, and its clients."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from jupyter_slots.client import Client, SlotsError
from jupyter_slots.core.discovery import ALREADY_RUNNING, find_manager
from jupyter_slots.core.processes import is_alive
from tests.testbed.machine import free_port
from tests.waiting import wait_for

NO_ENGINE = "unix:///nonexistent/docker.sock"
KERNEL_ARGV = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]


class Site:
    """Use it in a `with`, which leaves no process or container behind.

    `traits` is like {"MemoryPlugin": {"capacity": "1G"}}. With no `docker_host` there is no
    engine. A shared site runs `serve` with `args`, behind the command `prefix`.
    """

    def __init__(
        self, folder, docker_host=None, *, personal=True, traits=None, args=(), prefix=(), env=None
    ):
        self.folder = Path(folder)
        self.personal = personal
        self.home = self.folder / "home"
        self.data_dir = self.home / ".local/share/jupyter"
        self.state_dir = self.data_dir / "slots"
        self.log = self.state_dir / "manager.log"
        self.state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        (self.home / ".jupyter").mkdir(exist_ok=True)
        self.variables = {
            "HOME": str(self.home),
            "JUPYTER_DATA_DIR": str(self.data_dir),
            "JUPYTER_CONFIG_DIR": str(self.home / ".jupyter"),
            "JUPYTER_RUNTIME_DIR": str(self.data_dir / "runtime"),
            "IPYTHONDIR": str(self.home / ".ipython"),
            "DOCKER_HOST": docker_host or NO_ENGINE,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            **(env or {}),
        }
        self.configure(traits or {})
        self.python = sys.executable
        self._command = [*prefix, sys.executable, "-m", "jupyter_slots", "serve"]
        self.port = None if personal else free_port()
        self._command += ["--personal"] if personal else [f"--port={self.port}"]
        self._command += args
        self.process = None
        self.client = Client(state_dir=self.state_dir, start=False)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    @property
    def env(self):
        """For a process that is this site's own account."""
        return {**os.environ, **self.variables}

    @property
    def manager(self):
        """The running manager's URL, keypair and process, or None."""
        return find_manager(self.state_dir)

    def activate(self, monkeypatch):
        """Make this process's clients and provisioners use the site."""
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)
        return self

    def configure(self, traits):
        """For the next manager to start."""
        traits = {"ServeConfig": {"idle_exit": 3600}} | traits  # Tests may leave it alone for long.
        (self.home / ".jupyter/jupyter_slots_config.json").write_text(json.dumps(traits))

    def kernelspec(self, name, argv=KERNEL_ARGV, language="python", env=None, **config):
        folder = self.data_dir / "kernels" / name
        folder.mkdir(parents=True, exist_ok=True)
        provisioner = {"provisioner_name": "slots", "config": config}
        spec = {"argv": argv, "display_name": name, "language": language, "env": env or {}}
        spec["metadata"] = {"kernel_provisioner": provisioner, "debugger": True}
        (folder / "kernel.json").write_text(json.dumps(spec))
        return name

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self.env, stdout=log, stderr=log)

    def start(self):
        """A client of a personal site may start a manager first, which does as well."""
        self.launch()
        wait_for(lambda: self.manager or self.process.poll() not in (None, ALREADY_RUNNING))
        assert self.manager, self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        """End the manager, whoever started it. Kernels run on."""
        if manager := self.manager:
            with suppress(ProcessLookupError):
                os.kill(manager.process.pid, how)
            wait_for(lambda: not is_alive(manager.process))
        if self.process:
            self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def cli(self, *args, check=True, env=None, **options):
        """Run `jupyter slots ...` in the site's home."""
        done = subprocess.run(
            [self.python, "-m", "jupyter_slots", *map(str, args)],
            env={**self.env, **(env or {})},
            capture_output=True,
            text=True,
            **{"cwd": self.home, "timeout": 120, **options},
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def sessions(self):
        """The unfinished ones, oldest first."""
        return list(self.client.sessions(finished=False, limit=1000))[::-1]

    def close(self):
        try:
            if not self.manager:
                self.start()
            for session in self.sessions():
                self.client.cancel(session.id)
            away = {a.name for a in self.client.agents() if a.status in ("DISCONNECTED", "LOST")}
            with suppress(SlotsError):
                wait_for(lambda: all(session.agent in away for session in self.sessions()))
        finally:
            self.stop()
            self.client.connection.close()
            print(self.log.read_text(errors="replace")[-20_000:])
