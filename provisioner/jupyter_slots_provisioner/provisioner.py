"""The kernel provisioner: takes jupyter_client's calls, and hands them to a kernel's lifecycle."""

import asyncio
import atexit
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from jupyter_client.connect import KernelConnectionInfo
from jupyter_client.manager import AsyncKernelManager, KernelManager
from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase
from traitlets import List, Unicode

from jupyter_slots.client import Client
from jupyter_slots.client.choices import Choice
from jupyter_slots.core.channels import Endpoint
from jupyter_slots.core.errors import ConflictError, SlotsError
from jupyter_slots.core.views import Expectation

from .jupyter_compat import RestartGuard, ServerContext, find_server
from .lifecycle import KernelSummary, Lifecycle
from .request import LaunchRequest
from .session_watcher import SessionWatcher
from .standin.loop import Loop, in_thread
from .standin.sockets import ClientSockets

T = TypeVar("T")

_MANAGER_TIMEOUT = 5  # seconds that an interrupt or a shutdown waits for the manager's word
_RESTART_PATIENCE = 15
_HEAD_START = 0.05  # seconds that a launch in a server waits for its session to be asked for
_INTERRUPT_DEADLINE = timedelta(seconds=0.5)


class SlotsProvisioner(KernelProvisionerBase):
    """Runs a kernel in a session of a slots manager, behind a stand-in.

    Inside a Jupyter server a launch returns at once and never raises: waits and refusals appear
    in the cell. Elsewhere it blocks until the kernel answers, or raises a `SlotsError`.
    """

    data_folders = List(
        Unicode(),
        help="Folders that a personal site mounts for an image's kernel, besides the home and "
        "the server's root.",
    ).tag(config=True)
    allowed_variables = List(
        Unicode(),
        help="Variables to pass to images and to shared sites, besides proxies, certificates and "
        "the kernelspec's own. `*` is a wildcard, as in `AWS_*`.",
    ).tag(config=True)

    _request: LaunchRequest

    def __init__(self, **kwargs: Any) -> None:
        # A kernelspec's config arrives as arguments. A mistake in it belongs in the cell.
        own = {"kernel_id", "kernel_spec", "parent", "config", "log"}
        super().__init__(**{name: value for name, value in kwargs.items() if name in own})
        self._spec_config = {name: value for name, value in kwargs.items() if name not in own}
        self._picked: Choice | None = None
        self._life: Lifecycle | None = None
        self._guard: RestartGuard | None = None
        self._launched = self._shut_down = False

    @property
    def state(self) -> KernelSummary:
        """What our Lab extension shows of the kernel."""
        return self._life.summary if self._life else KernelSummary()

    @property
    def address(self) -> tuple[Endpoint, str] | None:
        """Where its kernel runs, and the key that opens it. None while there is none."""
        return self._life.standin.address if self._life else None

    def choose(self, choice: Choice | None, *, resized: bool = False) -> None:
        """Take the picker's choice in place of the notebook's, or with None go back to that.

        A kernel that waits or lies dormant takes it at once, and one that runs at its next restart,
        unless it has been `resized` to it already.
        """
        self._picked = choice
        if life := self._life:
            self._request = replace(self._request, picked=choice)
            self._loop.submit(partial(life.choose, self._request, resized=resized))

    async def offer(self, choice: Choice) -> str | None:
        """`choose`, unless the kernel runs. Then nothing changes, and this returns its session."""
        if life := self._life:
            answered = life.next_answer
            if life.awaits_process:  # it can be resized in place once that answers
                await _briefly(answered, _RESTART_PATIENCE)
            request = replace(self._request, picked=choice)
            if session_id := await self._on_loop(partial(life.offer, request)):
                return session_id
            self._request = replace(self._request, picked=choice)
        self._picked = choice
        return None

    def wake(self) -> None:
        """Have a dormant kernel join the queue without waiting for a cell."""
        if self._life:
            self._loop.submit(self._life.on_demand)

    def forget_death(self) -> None:
        """Its owner has seen how the kernel last died."""
        if self._life:
            self._loop.submit(self._life.forget_death)

    async def expect(self, cwd: str) -> None:
        """Launch nothing, but tell the manager that such a kernel is likely to be asked for."""

        def tell() -> None:
            with Client() as client:
                request = self._request.session_request(
                    client.me(), self._request.choice(), "unused"
                )
                client.call("POST", "/spares", Expectation, request)

        await self.pre_launch(cwd=cwd)
        await asyncio.wrap_future(in_thread(tell))

    @property
    def has_process(self) -> bool:
        return self._launched

    async def pre_launch(self, **kwargs: Any) -> dict[str, Any]:
        session_environ = kwargs["env"] = kwargs.get("env") or os.environ
        argv = [*self.kernel_spec.argv, *(kwargs.pop("extra_arguments", None) or [])]
        kwargs = await super().pre_launch(cmd=argv, **kwargs)
        self._server = self._find_server()
        self._request = LaunchRequest(
            spec=self.kernel_spec,
            config=self._spec_config,
            argv=argv,
            cwd=_absolute(kwargs.get("cwd") or "."),
            environ=kwargs["env"],
            session_environ=session_environ,
            server_root=self._server.root if self._server else None,
            data_folders=list(self.data_folders),
            allowed_variables=list(self.allowed_variables),
            picked=self._picked,
            kernel_id=str(self.kernel_id or ""),
            ports_url=self._server.ports_url if self._server else None,
        )
        return kwargs

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> KernelConnectionInfo:
        if self._shut_down and self._server:
            # The server may have forgotten us, and would then never end this.
            raise SlotsError("This kernel has been shut down. Start a new one.")
        life = self._life or self._open()
        self._launched = True
        try:
            watcher = life.watcher
            outgrown = watcher is not None and await asyncio.to_thread(self._has_outgrown, watcher)
            await self._on_loop(partial(life.launch, self._request, outgrown=outgrown))
            if self._server is None:
                await self._until_started(life.started)
            elif watcher := life.watcher:
                # The rest of the server's work can then overlap the kernel's start, not delay it.
                await _briefly(watcher.asked, _HEAD_START)
        except BaseException:
            await self.cleanup()
            raise
        return self.connection_info

    async def post_launch(self, **kwargs: Any) -> None:
        if self._life and self._server and isinstance(self.parent, AsyncKernelManager):
            if self._guard is None:
                self._guard = RestartGuard(self.parent, str(self.kernel_id))
                self._guard.install()
            self._guard.restart_after(self._life.exited)

    async def poll(self) -> int | None:
        if (life := self._life) is None:
            return 0
        # Not awaited: a restarter that paused here would act on a death after a shutdown began.
        self._loop.submit(life.notice_rename)
        exited = life.exited  # a launch replaces it
        return exited.result() if exited.done() else None

    async def wait(self) -> int | None:
        code = await asyncio.wrap_future(self._life.exited) if self._life else 0
        self._launched = False
        return code

    async def send_signal(self, signum: int) -> None:
        if signum in (signal.SIGKILL, signal.SIGTERM):
            await self.kill()
        elif signum == signal.SIGINT:
            await self._interrupt()
        else:
            raise SlotsError(f"A slots kernel takes SIGINT, SIGTERM and SIGKILL, not {signum}.")

    async def kill(self, restart: bool = False) -> None:
        # `restart` is false here even before one, so `cleanup` decides the session's fate.
        if self._life:
            await self._on_loop(self._life.stop)

    terminate = kill

    async def shutdown_requested(self, restart: bool = False) -> None:
        if life := self._life:
            # A request still on its way at the next launch would stop the new kernel.
            await _briefly(life.shutdown_seen, 1)
            # jupyter_client looks only ten times a second, which a restart would notice.
            await _briefly(life.exited, 0.5)

    async def cleanup(self, restart: bool = False) -> None:
        life, self._launched = self._life, False
        if life and restart:
            self._sockets.link()
            await self.kill()
        elif life:
            self._life, self._shut_down = None, True
            atexit.unregister(self._leave_queue)
            if told := await self._on_loop(life.close):
                await _briefly(told, _MANAGER_TIMEOUT)
            self._client.connection.close()

    def resolve_path(self, path: str) -> str | None:
        if self._life is None:
            return None
        resolved = (self._request.cwd / Path(path).expanduser()).resolve()
        return resolved.as_posix() if resolved.exists() else None

    def _find_server(self) -> ServerContext | None:
        return find_server(self.parent, str(self.kernel_id))

    def _make_sockets(self, loop: Loop) -> ClientSockets:
        return ClientSockets(
            loop, curve=getattr(self.parent, "transport_encryption", None) == "required"
        )

    def _open(self) -> Lifecycle:
        self._client = Client()
        self._loop = Loop(f"slots-kernel-{self.kernel_id}")
        self._sockets = self._make_sockets(self._loop)
        self._sockets.open()
        self._life = Lifecycle(
            self._loop, self._sockets, self._client, self._request, self._server, self.log
        )
        self._life.standin.start()
        self.connection_info = self._sockets.connection_info
        self._loop.start()
        atexit.register(self._leave_queue)
        return self._life

    def _has_outgrown(self, watcher: SessionWatcher) -> bool:
        """Resize the session for this launch, or return True if it needs a new one."""
        try:
            return not watcher.refit(self._request.choice(unreadable=watcher.choice))
        except SlotsError:
            return True  # a new session may fit, and else its refusal reaches the cell

    async def _until_started(self, started: Future[None]) -> None:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and not isinstance(self.parent, AsyncKernelManager):
            # The caller is blocked anyway, and Ctrl-C is raised here, where it can be answered.
            wait([started])
        await asyncio.wrap_future(started)

    async def _interrupt(self) -> None:
        if (life := self._life) is None:
            return
        shutting_down = isinstance(self.parent, KernelManager) and self.parent.shutting_down
        target = await self._on_loop(partial(life.interrupt, shutting_down=shutting_down))
        if target is None:
            return
        session_id, cells = target

        async def is_still_meant() -> bool:
            return not await self._on_loop(partial(life.standin.has_passed, cells))

        # An interrupt that comes late must not end a later cell. So a slow manager refuses it,
        # and is asked again only if the same cells still run.
        send = partial(self._client.interrupt, session_id)
        sent = in_thread(partial(send, not_after=datetime.now(UTC) + _INTERRUPT_DEADLINE))
        done = await _briefly(sent, _MANAGER_TIMEOUT)
        if sent.done() and isinstance(sent.exception(), ConflictError) and await is_still_meant():
            done = await _briefly(in_thread(send), _MANAGER_TIMEOUT)
        if not done and await is_still_meant():
            await self._on_loop(life.standin.interrupt_by_message)

    def _leave_queue(self) -> None:
        """Cancel a waiting session at exit. One that runs is left to finish its cell."""
        if (life := self._life) and (watcher := life.watcher) and not life.holds_work:
            watcher.cancel_now()
        self._sockets.remove_files()

    async def _on_loop(self, callback: Callable[[], T]) -> T | None:
        return await asyncio.wrap_future(self._loop.submit(callback))


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))


async def _briefly(future: Future[Any], seconds: float) -> bool:
    """Whether it succeeded in time. It is left to go on if not."""
    try:
        await asyncio.wait_for(asyncio.wrap_future(future), seconds)
    except (TimeoutError, SlotsError):
        return False
    return True
