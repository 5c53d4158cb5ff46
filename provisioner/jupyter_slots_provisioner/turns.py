"""Makes a server's restarts and shutdowns of one kernel wait for each other.

jupyter_client lets them overlap. A shutdown during a restart then fails, and leaves the kernel
holding its slots. That is likeliest just after a death, when the server and the owner both act.
"""

import asyncio
from collections.abc import Generator
from typing import Any

from jupyter_client.manager import AsyncKernelManager

from jupyter_slots.core.errors import ConflictError


def take_turns(kernel: object, kernel_id: str) -> None:
    """Sites choose their own manager classes, so this wraps two methods of the one instance."""
    if isinstance(kernel, AsyncKernelManager):
        turns = _Turns(kernel, kernel_id)
        vars(kernel).update(restart_kernel=turns.restart, shutdown_kernel=turns.shut_down)


class _Turns:
    def __init__(self, kernel: AsyncKernelManager, kernel_id: str) -> None:
        self._restart, self._shut_down = kernel.restart_kernel, kernel.shutdown_kernel
        self._id = kernel_id
        # Before it shuts a kernel down, the server awaits what it finds here.
        self._pending: dict[str, object] = getattr(kernel.parent, "_pending_kernels", {})
        self._turn = asyncio.Lock()
        self._restarts = 0
        self._over = False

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

    def __await__(self) -> Generator[Any, None, None]:
        """Until no restart is under way or waiting."""
        while self._restarts:
            yield from self._pass_turn().__await__()

    async def _pass_turn(self) -> None:
        async with self._turn:
            pass
