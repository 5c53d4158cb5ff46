"""What a run has counted and found. All of it is printed as it happens."""

import threading
import time
import traceback
from collections import Counter
from contextlib import contextmanager


class Report:
    def __init__(self):
        self.counts, self.violations = Counter(), []
        self._lock = threading.RLock()

    def say(self, text):
        with self._lock:
            print(time.strftime("%X"), text, flush=True)

    def count(self, what, number=1):
        with self._lock:
            self.counts[what] += number

    def note(self, what, detail):
        """A loss that the docs allow."""
        self.count(what)
        self.say(f"{what}: {detail}")

    def violation(self, *texts):
        with self._lock:
            for text in texts:
                if text not in self.violations:
                    self.violations.append(text)
                    self.say(f"VIOLATION: {text}")

    @contextmanager
    def catching(self, name):
        """An exception is a violation, and the run goes on."""
        try:
            yield
        except Exception:
            self.violation(f"{name} raised an exception:\n{traceback.format_exc()}")
            time.sleep(1)  # its next try may fail at once too
