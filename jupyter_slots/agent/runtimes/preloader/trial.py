"""Runs a step in a copy of this process, so that one that goes wrong leaves no trace."""

from __future__ import annotations

import ctypes
import os
import select
import signal
import time
from contextlib import contextmanager, suppress
from typing import Callable, Iterator

from .process import ANSWERS, REQUESTS, own_memory

PR_SET_CHILD_SUBREAPER = 36
_INTERVAL = 0.02


def attempt(
    step: Callable[[], str | None], patience: float, most_memory: int
) -> tuple[str, str] | None:
    """Return None in the copy, which takes this process's place, if the step finds no problem.

    Otherwise the copy is killed, and this process gets the problem and its detail. The step gives
    those as one line, with a space between them.
    """
    hearing, telling = os.pipe()
    copy = os.fork()
    if copy == 0:
        os.close(hearing)
        os.setpgid(0, 0)
        problem = "crash"
        try:
            with _keeping_children_apart(telling):
                problem = step() or ""
        finally:
            with suppress(OSError):
                os.write(telling, problem.encode(errors="replace")[:1000] + b"\n")
                os.close(telling)
            if problem:
                os._exit(0)
        return None
    os.close(telling)
    problem = _await_verdict(copy, hearing, time.monotonic() + patience, most_memory)
    if not problem:
        os._exit(0)
    os.close(hearing)
    with suppress(OSError):
        os.killpg(copy, signal.SIGKILL)
    os.kill(copy, signal.SIGKILL)
    os.waitpid(copy, 0)
    kind, _, detail = problem.partition(" ")
    return kind, detail


@contextmanager
def _keeping_children_apart(telling: int) -> Iterator[None]:
    """Whatever the step starts stays a child, even as a daemon, and gets none of our pipes."""
    pipes, prctl = [REQUESTS, ANSWERS, telling], ctypes.CDLL(None).prctl

    def close_pipes() -> None:
        while pipes:
            os.close(pipes.pop())

    for pipe in pipes:
        os.set_inheritable(pipe, False)
    os.register_at_fork(after_in_child=close_pipes)
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    yield
    prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    pipes.clear()


def _await_verdict(copy: int, hearing: int, deadline: float, most_memory: int) -> str:
    while not select.select([hearing], [], [], _INTERVAL)[0]:
        if own_memory(copy) > most_memory:
            return "memory"
        if time.monotonic() > deadline:
            return "slow"
    verdict = os.read(hearing, 1024).decode(errors="replace")
    return verdict[:-1] if verdict else "crash"
