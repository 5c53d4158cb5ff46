"""Modules that are imported before a kernel starts, and what a kernel's imports cost."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from .errors import InvalidError
from .fields import Message

MOST_MODULES = 64
LONGEST_NAME = 200


def _read_modules(value: object) -> object:
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise InvalidError('it is a list of modules, like ["pandas", "matplotlib.pyplot"].')
    if len(value) > MOST_MODULES:
        raise InvalidError(f"it names {len(value)} modules, and the most is {MOST_MODULES}.")
    names = list(dict.fromkeys(name.strip() for name in value))
    for name in names:
        parts = name.split(".")
        if len(name) > LONGEST_NAME or not all(map(str.isidentifier, parts)):
            raise InvalidError(
                f"{name!r:.60} is no module's name. Write each as it stands after `import`, "
                'like "sklearn" and not "scikit-learn".'
            )
        if any(re.fullmatch("__.*__", part) for part in parts):  # anyone may send a notebook
            raise InvalidError(f"importing {name} would run a program. Name its package instead.")
    return names


Modules = Annotated[list[str], BeforeValidator(_read_modules)]


class Import(Message):
    """A module that was to be preloaded, or that a cell took some time to import."""

    name: str = Field(max_length=LONGEST_NAME, pattern=r"^[^\x00-\x1f]+$")
    preloaded: bool = False
    seconds: float = Field(default=0, ge=0, allow_inf_nan=False)
    memory: int = Field(default=0, ge=0, lt=2**63)
    """The bytes that the import took. A module that an earlier one imported takes none."""
    problem: str | None = Field(default=None, pattern=r"^[a-z]{1,20}$")
    """Why it was left out: `error`, `crash`, `slow`, `memory`, `gpu`, `thread`, `process`, `file`,
    `shell`, `seed`, `local`, `hidden` or `unforked`."""
    detail: str = Field(default="", max_length=200, pattern=r"^[^\x00]*$")
