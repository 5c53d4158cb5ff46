"""One shell in a sandbox, with a pseudo-terminal or with pipes."""

import fcntl
import os
import shlex
import struct
import termios
from contextlib import suppress
from pathlib import Path

from ...core.background import in_background
from ...core.errors import SlotsError
from ...core.fields import new_id
from ...core.plan import KernelPlan
from ...core.shells import ShellRequest
from .folder import give
from .kernel_process import KernelProcess
from .launch import shell_script
from .supervisor import Supervisor

_START_TIME = 30
_HANG_UP_TIME = 5
_ENGINE_TIME = 3600  # for which a signal waits for an engine that is away
_PREFIX, _STARTED = "shell-", ".0.started"
_TIOCGPTN, _TIOCSPTLCK, _TIOCGSID = 0x80045430, 0x40045431, 0x5429  # Python names none of them

# It runs in the supervisor's own shell. A job that is started with & can never take SIGINT, so
# this one leaves the foreground by a setsid that has to fork.
_START = """
if [ -n "$apart" ]; then
printf '%s\\n' {script} | _leader=$$ setsid setsid /bin/sh -c \
'setsid /bin/sh -s; echo "$? 0" >"$0.exit"; echo >&3' "$folder"/{job} >/dev/null 2>&1
else
echo 'A shell needs the program setsid where the kernel runs.' >"$folder"/{job}.failed
echo '127 0' >"$folder"/{job}.exit; echo >&3
fi"""


class ShellProcess:
    """Runs a shell or a command under a sandbox's supervisor, so within all of its limits.

    The agent holds the other end of its terminal or pipes, so it cannot outlast the agent.
    One that does not notice that is ended by the next agent's `hang_up_leftovers`.
    """

    def __init__(self, supervisor: Supervisor, plan: KernelPlan, request: ShellRequest) -> None:
        self._supervisor, self._plan, self._request = supervisor, plan, request
        self._process = KernelProcess(supervisor, name := f"{_PREFIX}{new_id()}", 0)
        self._job = f"{name}.0"
        self._unsent: set[str] = set()
        self.has_terminal = request.terminal is not None
        self.input: int | None = None
        self.outputs: dict[int, int] = {}
        """Descriptors that do not block, by the numbers that the process has for them."""

    async def start(self) -> None:
        supervisor = self._supervisor
        if not await _is_connected(supervisor, _START_TIME):
            raise SlotsError("The shell did not start: its kernel's container does not answer.")
        try:
            redirections = self._open_terminal() if self.has_terminal else self._open_pipes()
        except OSError as error:
            raise SlotsError(f"No shell can be opened in this kernel: {error}.") from None
        script = shell_script(
            self._plan, supervisor.sandbox, self._job, self._request, redirections
        )
        supervisor.send("eval", _START.format(script=shlex.quote(script), job=self._job))
        await supervisor.until(lambda: self._process.state().started, _START_TIME)
        if not self._process.state().started:
            raise SlotsError("The shell did not start. The kernel may be out of memory or disk.")

    async def wait(self) -> tuple[int, str]:
        """Its exit status, and why it never ran if it did not."""
        while (state := self._process.state()).code is None:
            if self._supervisor.end:
                raise SlotsError("The kernel that this shell was in has gone.")
            # A full disk may keep the supervisor from telling.
            await self._supervisor.until(lambda: self._process.state().code is not None, 5)
        return state.code, (state.failure or "").strip()

    def resize(self, rows: int, columns: int) -> None:
        if self.has_terminal:
            termios.tcsetwinsize(self.outputs[1], (rows, columns))

    def signal(self, name: str) -> None:
        if self._supervisor.connected:
            self._process.signal(name)
        elif name not in self._unsent:
            self._unsent.add(name)
            in_background(self._signal_later(name))

    def end_input(self) -> None:
        if self.input is not None:
            os.close(self.input)
        self.input = None

    def leader(self) -> int | None:
        """The first process of its terminal, by the number that the agent knows it by."""
        with suppress(OSError, KeyError):
            return int(struct.unpack("i", fcntl.ioctl(self.outputs[1], _TIOCGSID, bytes(4)))[0])
        return None

    def hang_up(self) -> None:
        self.end_input()
        while self.outputs:
            os.close(self.outputs.popitem()[1])
        in_background(_hang_up(self._process))

    async def _signal_later(self, name: str) -> None:
        await _is_connected(self._supervisor, _ENGINE_TIME)
        self._unsent.remove(name)
        self._process.signal(name)

    def _open_terminal(self) -> str:
        sandbox, size = self._supervisor.sandbox, self._request.terminal
        assert size
        if sandbox.runtime == "process":
            self.outputs[1], inner = os.openpty()
            root, name = "", os.ttyname(inner)
            os.close(inner)
            os.set_blocking(self.outputs[1], False)
        else:  # A container has terminals of its own.
            root = f"/proc/{sandbox.pid}/root"
            outer = os.open(f"{root}/dev/ptmx", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            self.outputs[1] = outer
            fcntl.ioctl(outer, _TIOCSPTLCK, bytes(4))
            name = f"/dev/pts/{struct.unpack('I', fcntl.ioctl(outer, _TIOCGPTN, bytes(4)))[0]}"
        self.input = os.dup(self.outputs[1])
        give(Path(root + name), self._plan.identity)
        self.resize(size.rows, size.columns)
        return f"5<>{name} >&5 2>&5"

    def _open_pipes(self) -> str:
        folder, names = self._supervisor.folder, []
        for number, access in enumerate((os.O_RDWR, os.O_RDONLY, os.O_RDONLY)):
            with folder.sharing(name := f"{self._job}.{number}") as path:
                os.mkfifo(path)
                descriptor = os.open(path, access | os.O_NONBLOCK)
                if number:
                    self.outputs[number] = descriptor
                else:
                    self.input = descriptor
            names.append(shlex.quote(f"{self._supervisor.sandbox.folder}/{name}"))
        return "5<{} >{} 2>{}".format(*names)


def hang_up_leftovers(supervisor: Supervisor) -> None:
    """End the shells that an earlier agent opened. Call it before this one opens any."""
    for name in supervisor.folder.names(_PREFIX):
        if name.endswith(_STARTED):
            in_background(_hang_up(KernelProcess(supervisor, name.removesuffix(_STARTED), 0)))


async def _hang_up(process: KernelProcess) -> None:
    """Send SIGHUP, and again if the connection that carried it was lost."""
    supervisor, sent_on = process.supervisor, None

    def has_ended() -> bool:
        return process.state().code is not None

    while not has_ended() and await _is_connected(supervisor, _ENGINE_TIME):
        if sent_on == supervisor.connections:
            break
        sent_on = supervisor.connections
        process.signal("HUP")
        await supervisor.until(has_ended, _HANG_UP_TIME)
    process.discard()


async def _is_connected(supervisor: Supervisor, patience: float) -> bool:
    """Wait for it, since a command that is sent while its engine is away is lost."""
    await supervisor.until(lambda: supervisor.connected, patience)
    return supervisor.connected
