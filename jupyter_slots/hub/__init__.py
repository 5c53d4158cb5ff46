"""JupyterHub: `setup(c)` adds the manager as a service, and `SlotsSpawner` schedules servers."""

from .configuration import setup

__all__ = ["setup"]
