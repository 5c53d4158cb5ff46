"""Waiting for a condition, which unlike a sleep holds on a loaded machine."""

import time


def wait_for(condition, timeout=60):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            name = getattr(condition, "__qualname__", condition)
            raise TimeoutError(f"{name} still gave {result!r} after {timeout} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
