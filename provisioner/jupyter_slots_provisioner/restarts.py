"""What a server's own manager of a kernel leaves undone about restarts.

It lets a restart overlap a shutdown, which then fails. It looks for a death only every few
seconds. And it forgets a kernel that it gives up on. Each would leave slots held for nothing.
"""

import asyncio
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any

from jupyter_client.manager import AsyncKernelManager

from jupyter_slots.core.background import in_background
from jupyter_slots.core.errors import ConflictError


class Restarts:
    """Sites choose their own manager classes, so this wraps two methods of the one instance."""

    def __init__(self, kernel: AsyncKernelManager, kernel_id: str) -> None:
        self._kernel, self._id = kernel, kernel_id
        self._restart, self._shut_down = kernel.restart_kernel, kernel.shutdown_kernel
        # Before it shuts a kernel down, the server awaits what it finds here.
        self._pending: dict[str, object] = getattr(kernel.parent, "_pending_kernels", {})
        self._turn = asyncio.Lock()
        self._restarts = 0
        self._over = False
        vars(kernel).update(restart_kernel=self.restart, shutdown_kernel=self.shut_down)
        kernel.add_restart_callback(self._on_given_up, "dead")

    async def restart(self, *args: Any, **kwargs: Any) -> None:
        self._restarts += 1
        self._pending.setdefault(self._id, self)
        try:
            async with self._turn:
                if self._over:
                    raise ConflictError("This kernel has been shut down. Start a new one.")
                await self._restart(*args, **kwargs)
        finally:
            self._restarts -= 1
            if not self._restarts and self._pending.get(self._id) is self:
                del self._pending[self._id]

    async def shut_down(self, now: bool = False, restart: bool = False) -> None:
        async with self._turn:
            self._over = not restart
            await self._shut_down(now=now, restart=restart)

    def look_after(self, exited: Future[int], delay: float) -> None:
        """JupyterLab drops its cells when it hears of a restart, so few must be sent before."""
        call_later = asyncio.get_running_loop().call_later
        asyncio.wrap_future(exited).add_done_callback(
            lambda _: call_later(delay, lambda: in_background(self._look()))
        )

    def __await__(self) -> Generator[Any, None, None]:
        """Until no restart is under way or waiting."""
        while self._restarts:
            yield from self._pass_turn().__await__()

    async def _pass_turn(self) -> None:
        async with self._turn:
            pass

    async def _look(self) -> None:
        restarter = getattr(self._kernel, "_restarter", None)
        if restarter and not (self._restarts or self._over or self._kernel.shutting_down):
            await restarter.poll()

    def _on_given_up(self) -> None:
        self._over = True
        in_background(self.shut_down(now=True))
