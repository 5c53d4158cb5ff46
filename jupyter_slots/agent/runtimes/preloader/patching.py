"""Replaces an attribute for a while."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

_ABSENT = object()


@contextmanager
def patched(owner: object, name: str, value: object) -> Iterator[None]:
    """If other code replaces it meanwhile, that stands."""
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            if before is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
