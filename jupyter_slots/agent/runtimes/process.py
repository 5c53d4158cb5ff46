"""Sandboxes that are plain processes, for machines without Docker. They isolate nothing."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from ...core.errors import SlotsError, UnavailableError
from ...core.fields import Message
from ...core.messages import Exit, Notice
from ...core.plan import KernelPlan
from ...core.slots import MEM
from ...core.statuses import Cause
from ..config import AgentConfig
from ..devices import Grant
from ..linux.cgroups import Cgroup
from ..linux.systemd import Scope
from ..machine.usage import ProcessTable
from .base import Pipes, Runtime, Sandbox
from .environments import DEFAULT_PATH
from .folder import KernelFolder, write_whole
from .layers import prepare_layer
from .limits import KernelCgroup, MemoryWatchdog
from .sources import check_source, let_group_write, prepare_source

_MARK = "SLOTS_SANDBOX"  # inherited by every process, so that even a daemon can be found
_REMOVAL_TIME = 10
_PR_SET_CHILD_SUBREAPER = 36


class _Confinement(Message):
    """What an agent that restarts needs in order to go on watching, and to clean up."""

    cgroups: list[Path]
    watched_memory: int = 0


class ProcessRuntime(Runtime):
    """Runs each sandbox as a plain process, limited by a cgroup where that is allowed."""

    name = "process"

    def __init__(self, config: AgentConfig) -> None:
        self.watchdog = MemoryWatchdog()
        self._config = config
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._roots: dict[str, int] = {}
        self._cgroups: dict[str, Cgroup | None] = {}

    def create(self, plan: KernelPlan, grant: Grant, folder: KernelFolder) -> tuple[Sandbox, Pipes]:
        folder.make(plan.identity, reachable=plan.identity.uid != os.geteuid())
        for mount in plan.mounts:
            if prepare_source(mount, plan) and mount.create != "no":
                check_source(mount, plan)
                let_group_write(mount)
        layered = prepare_layer(plan, folder)
        secrets = folder.make_secrets(plan.identity)
        cgroup = KernelCgroup(Cgroup.of() if self._config.use_cgroups else None, plan.kernel_id)
        _save(folder, _Confinement(cgroups=cgroup.folders))
        pid = self._spawn(plan, folder, cgroup.oom_counter)
        enforced = cgroup.confine(pid, grant.slots, self._config.max_processes)
        if "memory" not in enforced:
            _save(folder, _Confinement(cgroups=cgroup.folders, watched_memory=grant.slots[MEM]))
        with suppress(AttributeError, OSError):
            os.sched_setaffinity(pid, grant.cores)
            enforced.add("cores")
        sandbox = Sandbox(
            runtime=self.name,
            kernel_id=plan.kernel_id,
            pid=pid,
            endpoint=folder.endpoint,
            folder=str(folder.shared),
            secrets=str(secrets),
            layered=layered,
            variables=grant.variables | grant.process_variables,
            notices=[_notice(enforced)],
        )
        if isinstance(pipes := self.connect(sandbox, folder), Exit):
            raise SlotsError("The shell that supervises this kernel, /bin/sh, ended at once.")
        return sandbox, pipes

    def connect(self, sandbox: Sandbox, folder: KernelFolder) -> Pipes | Exit:
        try:
            # This fails unless a process still reads, which proves more than a pid could.
            commands = os.open(folder.root / "commands", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            message = "Its processes were killed from outside, or the machine restarted."
            return Exit(cause=Cause.VANISHED, message=message)
        events = os.open(folder.root / "events", os.O_RDONLY | os.O_NONBLOCK)
        self._roots[sandbox.kernel_id] = sandbox.pid
        if limit := _load(folder).watched_memory:
            self.watchdog.limits[sandbox.pid] = limit
        else:
            self._cgroups[sandbox.kernel_id] = Cgroup.of(sandbox.pid)
        return Pipes(commands, events)

    def resize(self, sandbox: Sandbox, folder: KernelFolder, grant: Grant) -> None:
        confinement, memory = _load(folder), int(grant.slots[MEM])
        try:
            if cgroup := Cgroup.of(sandbox.pid):
                KernelCgroup(cgroup, sandbox.kernel_id).resize(cgroup, grant.slots)
            if confinement.watched_memory:
                _save(folder, confinement.model_copy(update={"watched_memory": memory}))
                self.watchdog.limits[sandbox.pid] = memory
        except OSError as error:
            cause = error.strerror or error
            raise SlotsError(f"The new limits could not be set: {cause}.") from None
        for pid in ProcessTable().tree(sandbox.pid):
            with suppress(AttributeError, OSError, psutil.Error):
                for thread in psutil.Process(pid).threads():
                    os.sched_setaffinity(thread.id, grant.cores)

    def remove(self, kernel_id: str, folder: KernelFolder) -> None:
        root = self._roots.pop(kernel_id, 0)
        self.watchdog.limits.pop(root, None)
        self.watchdog.kills.pop(root, None)
        self._cgroups.pop(kernel_id, None)
        cgroups, deadline = _load(folder).cgroups, time.monotonic() + _REMOVAL_TIME
        doomed: set[psutil.Process] = set()
        while doomed := set(filter(_is_alive, doomed | _processes(kernel_id, cgroups))):
            if time.monotonic() > deadline:
                raise UnavailableError("A process of this kernel cannot be killed yet.")
            for process in doomed:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
        if child := self._children.pop(kernel_id, None):
            child.kill()
            child.wait()
        for cgroup in cgroups:
            with suppress(OSError):
                if not Scope.at(cgroup):  # which systemd removes
                    cgroup.rmdir()

    def oom_kills(self, sandbox: Sandbox) -> int:
        cgroup = self._cgroups.get(sandbox.kernel_id)
        if cgroup and sandbox.kernel_id in str(cgroup.folder()):
            return cgroup.oom_kills() or 0
        return self.watchdog.kills.get(sandbox.pid, 0)

    def _spawn(self, plan: KernelPlan, folder: KernelFolder, oom_counter: Path | None) -> int:
        owner, account = plan.identity, dict[str, Any]()
        if owner.uid != os.geteuid():
            account = {"user": owner.uid, "group": owner.gid, "extra_groups": owner.groups}
        path = os.environ.get("PATH", DEFAULT_PATH) if plan.personal else DEFAULT_PATH
        with ExitStack() as stack:
            # Open at both ends, they never close or break while the agent is away.
            commands, events = (_make_fifo(folder.root / n, stack) for n in ("commands", "events"))
            child = subprocess.Popen(
                ["/bin/sh", folder.shared / "supervisor.sh", folder.shared, oom_counter or ""],
                stdin=commands,
                stdout=events,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": path, _MARK: plan.kernel_id},
                start_new_session=True,
                preexec_fn=partial(_prepare_child, _orphan_adopter()),
                **account,
            )
        self._children[plan.kernel_id] = child
        return child.pid


def _prepare_child(adopt_orphans: Callable[[], object] | None) -> None:
    # An agent that was started with `&` or `nohup` ignores some, and no shell could undo that.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    if adopt_orphans:
        adopt_orphans()


def _orphan_adopter() -> Callable[[], object] | None:
    """Makes its caller the parent of orphans below it, so that a sandbox stays one tree."""
    if sys.platform != "linux":
        return None
    # One C call and no lock, so it is safe between fork and exec.
    return partial(ctypes.PyDLL(None).prctl, _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _make_fifo(path: Path, stack: ExitStack) -> int:
    os.mkfifo(path, 0o600)
    descriptor = os.open(path, os.O_RDWR)
    stack.callback(os.close, descriptor)
    return descriptor


def _save(folder: KernelFolder, confinement: _Confinement) -> None:
    write_whole(folder.root / "confinement.json", confinement.model_dump_json())


def _load(folder: KernelFolder) -> _Confinement:
    with suppress(OSError, ValueError):
        if folder.is_ours:
            return _Confinement.model_validate_json((folder.root / "confinement.json").read_bytes())
    return _Confinement(cgroups=[])


def _processes(kernel_id: str, cgroups: list[Path]) -> set[psutil.Process]:
    pids: set[int] = set()
    for cgroup in cgroups:
        with suppress(OSError):
            pids.update(map(int, (cgroup / "cgroup.procs").read_text().split()))
    if not pids:
        table = ProcessTable()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == kernel_id:
                    pids |= table.tree(process.pid)
    found = set()
    for pid in pids - {os.getpid()}:
        with suppress(psutil.Error):
            found.add(psutil.Process(pid))
    return found


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def expected_gaps(config: AgentConfig) -> list[str]:
    """What this runtime would leave unenforced on this machine, each as a clause."""
    enforced = KernelCgroup(Cgroup.of() if config.use_cgroups else None, "").controllers
    return _gaps(enforced | ({"cores"} if hasattr(os, "sched_setaffinity") else set()))


def _gaps(enforced: set[str]) -> list[str]:
    gaps = []
    if "memory" not in enforced:
        gaps.append("its memory is only watched, so it can pass its limit for a moment")
    if "cpu" not in enforced:
        pinned = "cores" in enforced
        gaps.append("it is held to whole cores" if pinned else "its use of CPUs is not limited")
    if "pids" not in enforced:
        gaps.append("its number of processes is not limited")
    return [*gaps, "it sees all of the machine's files and devices"]


def _notice(enforced: set[str]) -> Notice:
    text = f"This kernel runs without a container: {'; '.join(_gaps(enforced))}."
    return Notice(id="process-runtime", text=f"{text} `jupyter slots doctor` says more.")
