"""A kernel's size and place, as chosen in the picker, the notebook or the kernelspec."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator

from ..core.errors import InvalidError
from ..core.fields import Amounts, Input, Name, describe_problems
from ..core.preload import Modules
from ..core.requests import MountNames, Workers

_TOP_LEVEL_METADATA = b'\n "metadata": '  # nbformat indents by one space


class Choice(Input):
    """A choice of size and place, as a notebook's `metadata.slots` holds it."""

    preset: Name | None = None
    slots: Amounts = Field(default_factory=dict)
    environment: Name | None = None
    group: Name | None = None
    scaling_group: Name | None = None
    mounts: MountNames | None = None
    """Those that it gets besides the home. By default, all."""
    preload: Modules | None = None
    """Modules to import before the kernel starts. By default, those of its environment."""

    @field_validator("slots", mode="before")
    @classmethod
    def _null_is_empty(cls, value: object) -> object:
        return {} if value is None else value

    @classmethod
    def read(cls, value: object, source: str) -> Self:
        if not isinstance(value, Mapping):
            raise InvalidError(
                f'{source} must be an object, like {{"preset": "small"}} or '
                '{"slots": {"cpu": 1, "mem": "2G"}}.'
            )
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            keys = ", ".join(cls.model_fields)
            raise InvalidError(
                f"{source} cannot be used (its keys are {keys}).\n{describe_problems(error)}"
            ) from None


class SpecChoice(Choice):
    """A kernelspec's `config`. Unlike a notebook, which anyone may send, it names what runs."""

    image: Name | None = None
    workers: list[Workers] | None = None


def combine(spec: SpecChoice, *overrides: Choice) -> SpecChoice:
    """Later choices win. A size is taken whole from one of them, never mixed."""
    chosen = dict(spec)
    for choice in overrides:
        if choice.preset or choice.slots:
            chosen |= {"preset": choice.preset, "slots": choice.slots}
        if choice.environment:
            chosen |= {"environment": choice.environment, "image": None}
        for name in ("mounts", "preload"):
            if (names := getattr(choice, name)) is not None:
                chosen[name] = names
        for name in ("group", "scaling_group"):
            chosen[name] = getattr(choice, name) or chosen[name]
    return spec.model_copy(update=chosen)


def notebook_metadata(path: Path) -> Any:
    """A notebook's `metadata.slots`, or None. Raises ValueError or OSError if it is unreadable."""
    if path.suffix.lower() != ".ipynb" or not path.is_file():
        return None
    data = path.read_bytes()
    if b'"slots"' not in data and data.rstrip().endswith(b"}"):
        return None
    # Parsing a large notebook's outputs would stall every thread of the server.
    _, found, tail = data.rpartition(_TOP_LEVEL_METADATA)
    if found and data.startswith((b'{\n "', b'{\r\n "')):
        metadata = json.JSONDecoder().raw_decode(tail.decode().lstrip())[0]
    else:
        notebook = json.loads(data)
        metadata = notebook.get("metadata") if isinstance(notebook, dict) else None
    return metadata.get("slots") if isinstance(metadata, dict) else None
