"""Listens to a kernel, and keeps the outputs of its cells for a client that has missed them."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import zmq
from jupyter_client.session import Session

from ...core.backoff import backoff
from ...core.channels import OWN_USERNAME, LocalEndpoint
from ...core.outputs.execution import Execution
from ...core.outputs.journal import Journal
from ...core.outputs.record import OutputRecord
from .executions import ExecutionTracker
from .kernel_sockets import KernelSockets, has_input, readable, receive, waiting
from .presence import Presence
from .unwatched_log import LogWriter, UnwatchedLog

_BACKLOG = 100  # past this, messages wait in the kernel, whose owner pays for the memory
_KERNELS_BACKLOG = 1000  # past this many more, the kernel drops them
_BATCH_TIME = 0.05  # messages are read in batches, so that no cell waits for the agent
_WRITE_EVERY = 0.25
_GRACE = 30
"""Seconds for which a watched cell is kept after its end: its client may have died unnoticed."""
_MOST_GONE = 4
_REST = 60

log = logging.getLogger(__name__)


class Recorder:
    """Follows one kernel process, whether or not it has a client. Use it on the event loop.

    A cell that began and ended under a client's eyes is soon forgotten. The others go into a
    journal, and their text into the kernel's log.
    """

    def __init__(
        self, endpoint: LocalEndpoint, key: str, log: LogWriter, journal: Path, generation: int
    ) -> None:
        self._endpoint, self._key, self._sockets = endpoint, key, KernelSockets(endpoint, key)
        self._record, self._log = OutputRecord(), UnwatchedLog(log)
        self._tracker = ExecutionTracker(self._record, self._log, generation)
        self._journal = Journal(journal, self._record, self._is_wanted)
        self._presence: Presence | None = None
        self._iopub: zmq.Socket[bytes] | None = None
        self._prompts: deque[zmq.Socket[bytes]] = deque()
        self._changed = asyncio.Event()
        self._unbroken = 0  # messages read since there last was none to read
        self._read_until = 0.0

    def start(self) -> None:
        self._task = asyncio.create_task(self._follow())

    def listen(self, path: str) -> LocalEndpoint:
        """The endpoint for clients that connect straight to the kernel, and check in at `path`."""
        self._presence = Presence(self.set_watched, self.on_client_gone)
        self._presence.bind(f"ipc://{path}")
        return self._endpoint.model_copy(update={"presence": f"ipc://{path}"})

    def set_watched(self, watched: bool) -> None:
        if self._tracker.watched and not watched:
            self._read(_BACKLOG)  # this came while it was still there
            self._tracker.lose_audience()
            self._changed.set()
        self._tracker.watched = watched

    def on_client_gone(self, identity: bytes) -> None:
        """Listen in its place, since a cell that it sent asks it, and nobody else, for input."""
        if self._iopub and identity:
            if len(self._prompts) == _MOST_GONE:
                self._drop_oldest_listener()
            self._prompts.append(
                stdin := self._sockets.connect("stdin", backlog=1, identity=identity)
            )
            asyncio.get_running_loop().add_reader(stdin.fileno(), self._read_prompts, stdin)
            self._read_prompts(stdin)

    def on_stdin(self, frames: list[bytes]) -> None:
        self._read(_BACKLOG)  # its cell's start comes first
        self._tracker.take(frames)

    async def flush(self, offset: int) -> None:
        """Put all that the kernel has said in the journal, if its reader has reached the end."""
        self._read_until = time.monotonic() + _GRACE
        if self._iopub and offset >= self._journal.end:
            self._read_all()
            await asyncio.to_thread(self._write)

    def close(self) -> None:
        """The log and the journal are complete when this returns."""
        self._task.cancel()
        if self._presence:
            self._presence.close()
        while self._prompts:
            self._drop_oldest_listener()
        if self._iopub:
            self._read_all()
            self._iopub = None
            self._log.flush()
            self._write()
        # After the task has stopped waiting on them.
        self._task.add_done_callback(lambda _: self._sockets.close())

    async def _follow(self) -> None:
        if self._journal.path.exists():
            await asyncio.to_thread(self._journal.load)
        self._record.listeners.add(self._changed.set)
        self._tracker.resume()
        await self._sockets.wait("iopub", "shell", "stdin")
        self._iopub = iopub = self._sockets.connect("iopub", backlog=_BACKLOG)
        iopub.subscribe(b"")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_writing())
            tasks.create_task(self._keep_forgetting())
            tasks.create_task(self._make_sure())
            while True:
                await readable(iopub, patience=_REST)
                count = self._read(_BACKLOG)
                await asyncio.sleep(_BATCH_TIME if count < _BACKLOG // 10 else 0)

    async def _make_sure(self) -> None:
        """Find out when the cells from before a restart are over: a request waits behind them."""
        if self._tracker.is_sure:
            return
        shell, pauses = self._sockets.connect("shell", backlog=1), backoff(2 * _BATCH_TIME, _REST)
        session = Session(key=self._key.encode(), username=OWN_USERNAME)
        while not self._tracker.is_sure:  # the first may be answered before our subscription holds
            shell.send_multipart(session.serialize(session.msg("kernel_info_request")))
            while not waiting(shell, 1):
                await readable(shell, patience=_REST)
            await asyncio.sleep(next(pauses))
        self._sockets.disconnect(shell)

    def _read(self, most: int) -> int:
        count = 0
        while self._iopub and count < most and has_input(self._iopub):
            self._tracker.take(receive(self._iopub))
            count += 1
        before, self._unbroken = self._unbroken, self._unbroken + count if count == most else 0
        if before < _KERNELS_BACKLOG <= self._unbroken:
            self._tracker.mark_gap()
        if not self._tracker.is_settled:
            self._changed.set()
        return count

    def _read_all(self) -> None:
        self._read(_BACKLOG + _KERNELS_BACKLOG)
        self._tracker.settle()

    def _read_prompts(self, stdin: zmq.Socket[bytes]) -> None:
        while messages := waiting(stdin, 1):
            self.on_stdin(messages[0])

    def _drop_oldest_listener(self) -> None:
        stdin = self._prompts.popleft()
        asyncio.get_running_loop().remove_reader(stdin.fileno())
        self._sockets.disconnect(stdin)

    def _is_wanted(self, execution: Execution) -> bool:
        """An open one is too, so that the agent's own restart costs only what came meanwhile."""
        needed = not self._tracker.watched or time.monotonic() < self._read_until
        return not execution.saved and (needed or execution.missed or execution.is_open)

    async def _keep_writing(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(_WRITE_EVERY)
            self._tracker.settle()
            self._changed.clear()
            await asyncio.sleep(await asyncio.to_thread(self._write))

    def _write(self) -> float:
        try:
            return self._journal.flush()
        except OSError as error:
            log.warning("The outputs in %s were not written. %s", self._journal.path, error)
            return _GRACE

    async def _keep_forgetting(self) -> None:
        """Let go of the cells that a client has had whole."""
        record = self._record
        while True:
            mark = record.version if self._tracker.watched else 0
            await asyncio.sleep(_GRACE)
            with record.lock:
                for one in record.executions.values() if self._tracker.watched else []:
                    if one.version <= mark and not (one.saved or one.missed or one.is_open):
                        one.saved = True
                        (record.touch if one.display_ids else record.release)(one)


def mark_absence(path: Path, generation: int) -> None:
    """Mark a gap in the cells that ran when the last agent stopped listening. It blocks.

    A recorder does so too, but a kernel that has died meanwhile gets none.
    """
    record = OutputRecord()
    journal = Journal(path, record)
    with suppress(OSError):
        journal.load()
        everything = record.executions.values()
        unheard = [one for one in everything if one.is_open and one.generation == generation]
        for execution in unheard:
            execution.missed = True
            execution.mark_gap()
            record.changed(execution)
        if unheard:
            journal.flush()
