"""The interactive program that a kernel serves: a Jupyter server, or an editor."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Host:
    """Its questions are cheap, and may be asked from any thread."""

    root: Path
    stopping: Callable[[], bool] = lambda: False
    """The program is exiting, which is not its user's wish to end a kernel."""
    watched: Callable[[], bool] = lambda: True
    """A browser is connected to the kernel."""


def find_server(kernel_manager: Any, kernel_id: str) -> Host | None:
    """The Jupyter server that owns this `KernelManager`, if one does."""
    kernels: Any = getattr(kernel_manager, "parent", None)
    if not hasattr(kernels, "cwd_for_path"):
        return None
    # However a server is stopped, it removes this file before it turns to its kernels.
    info_file = getattr(kernels.parent, "info_file", "")
    announced = os.path.exists(info_file)
    connections = getattr(kernels, "_kernel_connections", {})
    return Host(
        root=Path(kernels.root_dir),
        stopping=lambda: announced and not os.path.exists(info_file),
        watched=lambda: connections.get(kernel_id) != 0,
    )
