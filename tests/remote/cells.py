"""Cells that run for as long as a test wants."""

from tests.waiting import wait_for


class HeldCell:
    """A cell that runs `before`, waits for `release`, and runs `after`."""

    def __init__(self, folder, name="held", before="", after=""):
        self._started, self._released = folder / f"{name}.started", folder / f"{name}.released"
        self.code = (
            f"import os, time\n{before}\nopen({str(self._started)!r}, 'a').write('.')\n"
            f"while not os.path.exists({str(self._released)!r}): time.sleep(0.01)\n{after}"
        )

    @property
    def runs(self):
        return len(self._started.read_text()) if self._started.exists() else 0

    def wait_until_running(self):
        wait_for(lambda: self.runs)

    def release(self):
        self._released.touch()
