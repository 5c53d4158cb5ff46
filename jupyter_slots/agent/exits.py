"""Why a kernel's process ended, in words for its owner."""

import signal
from contextlib import suppress
from decimal import Decimal

from ..core.messages import Exit, Notice
from ..core.sizes import format_size
from ..core.statuses import Cause

STOPPED = Exit(cause=Cause.STOPPED)


def start_failed(reason: str, output: str = "", code: int | None = None) -> Exit:
    message = f"{reason} Its last output was:\n{output}" if output else reason
    return Exit(cause=Cause.START_FAILED, code=code, message=message)


def never_listened(code: int, output: str) -> Exit:
    return start_failed(f"The kernel ended {_status(code)} before it was ready.", output, code)


def exited(code: int) -> Exit:
    message = f"The process ended {_status(code)}." if code else ""
    return Exit(cause=Cause.EXITED, code=code, message=message)


def out_of_memory(limit: Decimal, code: int | None) -> Exit:
    message = f"This kernel ran out of memory (limit {format_size(limit)})."
    return Exit(cause=Cause.OUT_OF_MEMORY, code=code, message=message)


def child_out_of_memory(limit: Decimal, count: int) -> Notice:
    text = f"A process of this kernel was killed when memory ran out (limit {format_size(limit)})."
    return Notice(id=f"out-of-memory-{count}", text=text)


def _status(code: int) -> str:
    with suppress(ValueError):
        return f"with status {code}, which usually means {signal.Signals(code - 128).name}"
    return f"with status {code}"
