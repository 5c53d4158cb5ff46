"""What every workload is given, and what the run asks of it."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress

from jupyter_slots.core.errors import UnavailableError
from tests.waiting import wait_for

PATIENCE = 300
"""Seconds for any one step, such as a cell. It does not depend on the length of the run."""
SMALL = {"cpu": 0.1, "mem": "64M"}
"""For shells and arrays, so that notebooks and warm kernels still find room."""


class Workload:
    """One thing that a user keeps doing, in a thread of its own, with the checks on it."""

    def __init__(self, run, name=None):
        self.name = name or type(self).__name__
        self.run, self.report, self.faults = run, run.report, run.faults
        self.client, self.home = run.client, run.home
        self.chance = random.Random(f"{run.seed} {self.name}")
        self.at_rest = threading.Event()

    def step(self):
        """Do one piece of work and check it. This is repeated until `is_done`."""
        raise NotImplementedError

    def is_done(self):
        return self.run.calm.is_set()

    def finish(self):
        """With the faults over, wait for the work that is still under way."""

    def close(self):
        """Let go of what was kept for the audit."""

    def kill(self):
        """End its processes. The main thread calls this last, even if `step` is stuck."""

    def check(self, sessions):
        """Look back at the run, given all of its sessions by id."""

    def insist(self, call, *args, **options):
        """Call the manager, and wait out its restarts."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                return call(*args, **options)
            time.sleep(0.5)
        return call(*args, **options)

    def listed(self, **filters):
        return self.insist(lambda: list(self.client.sessions(**filters)))

    def ended(self, id):
        def look():
            session = self.insist(self.client.session, id)
            return session.status.finished and session

        return wait_for(look, PATIENCE)

    def written(self, file):
        """The words of each line that kernels have added to a file: the proof of what ran."""
        path = self.home / file
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def check_runs(self, file, succeeded):
        """No name that begins a line of the file ran twice, and all that succeeded ran."""
        runs = Counter(words[0] for words in self.written(file))
        self.report.violation(*(f"{name} ran {n} times" for name, n in runs.items() if n > 1))
        self.report.violation(*(f"{name} succeeded unrun" for name in succeeded - runs.keys()))
