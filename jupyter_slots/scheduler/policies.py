"""The orders and placement policies, built in or added through entry points."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from ..core.errors import InvalidError
from .fleet import Values
from .least_loss import LeastLoss
from .placement import BestFit, FewestFit, Largest, PlacementPolicy, Spread
from .queue import Order, Waiting


def _lifo(waiting: Waiting) -> Sequence[Values]:
    return [-key for key in waiting.arrival]


_BUILT_IN: dict[str, dict[str, Any]] = {
    "order": {
        "fifo": lambda waiting: (),
        "lifo": _lifo,
        "drf": lambda waiting: [waiting.share],
        "largest-first": lambda waiting: [-waiting.size],
        "fair-share": lambda waiting: waiting.past_use,
    },
    "placement": {
        "least-loss": LeastLoss,
        "best-fit": BestFit,
        "spread": Spread,
        "largest": Largest,
        "fewest-fit": FewestFit,
    },
}


@cache
def _plugins(kind: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=f"jupyter_slots.{kind}s")}


def _names(kind: str) -> list[str]:
    return [*_BUILT_IN[kind], *sorted(_plugins(kind).keys() - _BUILT_IN[kind].keys())]


def _load(kind: str, name: str) -> Any:
    if name in _BUILT_IN[kind]:
        return _BUILT_IN[kind][name]
    if name not in _plugins(kind):
        raise InvalidError(
            f"There is no {kind} named {name!r:.100}. Choose from {', '.join(_names(kind))}."
        )
    try:
        return _plugins(kind)[name].load()
    except Exception as error:
        raise InvalidError(
            f"The {kind} {name!r} is installed, but cannot be loaded: {error}"
        ) from error


def order_names() -> list[str]:
    return _names("order")


def placement_names() -> list[str]:
    return _names("placement")


def load_order(name: str) -> Order:
    order: Order = _load("order", name)
    return order


def load_placement(name: str) -> Callable[..., PlacementPolicy]:
    policy: Callable[..., PlacementPolicy] = _load("placement", name)
    return policy
