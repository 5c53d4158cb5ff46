"""What a lease reports, besides the session as the manager shows it."""

from dataclasses import dataclass

from jupyter_slots.core.views import Session

from .reunion import MissedOutput


@dataclass(frozen=True)
class Deferred:
    """The kernel would take a GPU, and no cell has asked for it yet."""


@dataclass(frozen=True)
class Unreachable:
    text: str


@dataclass(frozen=True)
class Failed:
    text: str


@dataclass(frozen=True)
class Adopted:
    """The session is one that an earlier server left behind."""

    session: Session
    missed: MissedOutput


@dataclass(frozen=True)
class Bereaved:
    """The notebook's last kernel died while it had no server."""

    session: Session
    output: str


News = Session | Deferred | Unreachable | Failed | Adopted | Bereaved
