"""Commands run by `jupyter slots shell`, beside a notebook's kernel or in a new session."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from jupyter_slots.core.errors import UnavailableError
from tests.cluster.faults.injector import KINDS
from tests.cluster.faults.workload import PATIENCE, SMALL, Workload
from tests.waiting import wait_for

NO_STATUS = 255
LINES = 10
HANG_UP_TIME = 15
ON_A_HOST = ("agent", "engine", "partition")
COMMAND = """
echo {name} $SLOTS_KERNEL_ID >> {file}
trap 'exit {status}' TERM
read word; echo $word; echo {name} >&2
for line in $(seq {lines}); do sleep {pause}; echo $line; done
while {waits}; do sleep 0.5; done
exit {status}
"""


class Shells(Workload):
    """Some commands end by themselves. Others fall silent, and wait for their user's signal."""

    def __init__(self, run, *, own):
        super().__init__(run, "own-shells" if own else "shells")
        self._is_own, self._succeeded, self._disturbed = own, set(), set()

    def step(self):
        name, began = f"{self.name}-{os.urandom(4).hex()}", time.monotonic()
        notebooks = self.listed(status="RUNNING", kind="interactive")
        if not (notebooks or self._is_own):
            time.sleep(1)
            return
        own = ["--name", name, "--cpu", str(SMALL["cpu"]), "--mem", SMALL["mem"]]
        where = own if self._is_own else [self.chance.choice(notebooks).id]
        status = self.chance.choice([0, 0, 7])
        done = self._run(name, where, status)
        self.report.count("shells")
        self.report.count("shells in sessions of their own", self._is_own)
        ran_in = {kernel for shell, kernel in self.written(self.name) if shell == name}
        self._check_result(name, done, status, ran_in, began)
        for kernel in ran_in:
            self._check_process_ends(name, self.run.audit.machine_of(kernel))
        self.run.calm.wait(self.chance.uniform(1, 6))
        if self.faults.struck(began):
            self._disturbed.add(name)

    def finish(self):
        """A session that has lost its shell waits a minute for another."""

        def left():
            return [s for s in self.listed(finished=False) if s.name.startswith(self.name)]

        for session in left() if self.run.hurried else []:
            if session.name in self._disturbed:
                self.client.cancel(session.id)
        with suppress(TimeoutError):
            wait_for(lambda: not left(), 150)
        self.report.violation(*(f"{s.name} left its session: {s.reason}" for s in left()))

    def check(self, sessions):
        self.check_runs(self.name, self._succeeded)

    def _run(self, name, where, status):
        waits = self.chance.choice([True, False]) and not self.run.hurried
        pause = self.chance.choice([0, 0.3])
        script = COMMAND.format(
            name=name,
            file=self.name,
            status=status,
            lines=LINES,
            pause=pause,
            waits=str(waits).lower(),
        )
        command = [sys.executable, "-m", "jupyter_slots", "shell", *where, "--", "sh", "-c", script]
        out, err = (self.run.cluster.folder / f"{self.name}.{kind}" for kind in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            client = subprocess.Popen(
                command, cwd=self.home, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr
            )
        try:
            with suppress(BrokenPipeError), client.stdin:
                client.stdin.write(f"{name}\n".encode())
            wait_for(
                lambda: client.poll() is not None or f"\n{LINES}\n" in out.read_text(), PATIENCE
            )
            if waits:
                self.run.calm.wait(self.chance.uniform(0, 4))
                client.terminate()
            client.wait(PATIENCE)
        finally:
            client.kill()
            client.wait()
        return subprocess.CompletedProcess(
            name, client.returncode, out.read_text(), err.read_text()
        )

    def _check_result(self, name, done, status, ran_in, began):
        whole = "".join(f"{line}\n" for line in [name, *range(1, LINES + 1)])
        why = " ".join(line for line in done.stderr.splitlines() if line != name)
        killed = done.returncode in (128 + 9, 128 + 15) and ran_in & self.faults.doomed
        # Our signal ends the client itself, if its shell has just been cut short.
        killed = killed or done.returncode == -signal.SIGTERM
        if done.returncode == status and done.stdout == whole and f"{name}\n" in done.stderr:
            self._succeeded.add(name)
            self.report.count("shells that ran to their end")
        elif not whole.startswith(done.stdout) or "Traceback" in why:
            self.report.violation(f"a shell put out the wrong thing: {done}")
        elif not (killed or (done.returncode == NO_STATUS and why)):
            self.report.violation(f"a shell should end with {status}, or say why not: {done}")
        else:
            self.report.note(
                "shells cut short" if ran_in else "shells not opened",
                f"{done.returncode} {why[-200:]}",
            )
            # A notebook's kernel may end or sleep. An open shell outlasts the manager's restart.
            causes = ON_A_HOST if ran_in else KINDS
            if self._is_own and not self.faults.struck(began, causes):
                self.report.violation(f"a shell was lost with no fault to blame: {done}")

    def _check_process_ends(self, name, machine):
        """Soon after its machine is back, since the end of its kernel would hide a leftover."""

        def is_gone():
            processes = psutil.process_iter(["cmdline"])
            return not any(f"echo {name} " in " ".join(p.info["cmdline"] or ()) for p in processes)

        def is_undisturbed():
            with suppress(UnavailableError):
                struck = self.faults.struck(since, ON_A_HOST, machine, recovery=0)
                return not struck and machine.status == "READY"

        since = time.monotonic()
        while not is_gone():
            if not is_undisturbed():
                since = time.monotonic()
            elif time.monotonic() > since + HANG_UP_TIME:
                self.report.violation(f"{name} left its process running on {machine.name}")
                return
            time.sleep(1)
