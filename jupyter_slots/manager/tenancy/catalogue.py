"""What a request runs in, and whether its size suits that."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase

from ...core.errors import ForbiddenError, InvalidError
from ...core.gpu_needs import NO_NEEDS, GpuNeeds
from ...core.machine import Offer
from ...core.packages import with_tag
from ...core.requests import SessionRequest
from ...core.site import Environment
from ...core.site.models import size_flaw
from ...core.site.names import no_such
from ...core.slots import CUDA_DEVICE, CUDA_SHARES, Slots, describe_amount, format_amount
from .directory import Directory

_PYTHON = re.compile(r"python[\d.]*")
# An agent mounts the environment of a plan's first word, so other commands start by way of it.
_BECOME = (
    "import os, signal, sys; signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "os.execv('/usr/bin/env', ['env', '--', *sys.argv[1:]])"
)


@dataclass(frozen=True)
class Program:
    """The command that a session runs, and the environment that it runs in."""

    argv: list[str]
    image: str | None = None
    resource_dir: str | None = None
    environment: str | None = None
    catalogued: bool = False
    """`argv` begins with a program that an admin named."""
    bootstrap: str | None = None
    container_options: dict[str, object] = field(default_factory=dict)


def environment_named(directory: Directory, name: str) -> Environment:
    if name not in directory.environments:
        raise InvalidError(no_such("environment", name, directory.environments))
    return directory.environments[name]


def choose_program(directory: Directory, request: SessionRequest, *, personal: bool) -> Program:
    if request.environment and request.image:
        raise InvalidError("image: an environment has its own. Name one of the two.")
    name = request.environment or _implied(directory, request, personal=personal)
    if name is None:
        if request.image and not personal:
            _check_image(directory, request.image)
        if not request.argv:
            raise InvalidError("argv: say what to run.")
        return Program(request.argv, request.image, request.resource_dir)
    environment = environment_named(directory, name)
    argv = _argv_in(environment, request)
    return Program(
        argv=argv,
        image=environment.image,
        resource_dir=environment.resource_dir,
        environment=name,
        catalogued=not environment.image,
        bootstrap=environment.bootstrap,
        container_options=dict(environment.container_options),
    )


def preload_of(directory: Directory, environment: str | None, asked: list[str] | None) -> list[str]:
    """The modules that were asked for, or else those of the catalogue's entry."""
    entry = directory.environments.get(environment or "")
    return asked if asked is not None else entry.preload if entry else []


def gpu_needs_of(
    directory: Directory, name: str | None, image: str | None, offers: Iterable[Offer]
) -> GpuNeeds:
    """What an entry says that it needs of a GPU, and what the agents have read in its image."""
    environment = directory.environments.get(name or "")
    needs = environment.gpu_needs if environment else NO_NEEDS
    options = directory.settings.container_options, environment and environment.container_options
    if not image or needs.min_cuda or "NVIDIA_DISABLE_REQUIRE" in str(options):
        return needs
    conditions = (offer.image_conditions.get(with_tag(image)) for offer in offers)
    return needs._replace(image_condition=next(filter(None, conditions), None))


def size_refusal(directory: Directory, slots: Slots, environment: str | None) -> str | None:
    """Why no kernel, or none of this environment, can have this size."""
    environments = directory.environments
    if (flaw := size_flaw(slots)) or environment is None or environment not in environments:
        return flaw
    return _misfit(environment, environments[environment], slots)


def _misfit(name: str, environment: Environment, slots: Slots) -> str | None:
    """Why the environment does not take this size."""

    def asked(slot: str) -> Decimal:
        both = slot in (CUDA_SHARES, CUDA_DEVICE)
        return slots[CUDA_SHARES] + slots[CUDA_DEVICE] if both else slots[slot]

    def sentence(slot: str, bound: str, amount: Decimal, advice: str) -> str:
        return (
            f"The environment {name!r} {bound} {describe_amount(slot, amount)}, and you asked "
            f"for {format_amount(slot, asked(slot))}. Choose a {advice} size."
        )

    for slot, least in environment.min_slots.items():
        if asked(slot) < least:
            return sentence(slot, "needs at least", least, "larger")
    for slot, most in environment.max_slots.items():
        if asked(slot) > most:
            return sentence(slot, "takes at most", most, "smaller")
    return None


def _implied(directory: Directory, request: SessionRequest, *, personal: bool) -> str | None:
    """The entry that a request means, although it names none."""
    entries = directory.environments
    if request.image:
        image = with_tag(request.image)
        return next((n for n, e in entries.items() if e.image and with_tag(e.image) == image), None)
    if personal:
        return None
    program = request.argv[0] if request.argv else "python"
    if request.kind == "batch" and "/" not in program:
        return directory.default_environment
    if _PYTHON.fullmatch(program):
        if directory.default_environment is None:
            raise InvalidError(
                f"This site has no default environment. Choose one of: {', '.join(entries)}."
            )
        return directory.default_environment
    return next((n for n, e in entries.items() if not e.image and e.command[0] == program), None)


def _argv_in(environment: Environment, request: SessionRequest) -> list[str]:
    command, argv = environment.command, request.argv
    if request.kind == "batch" and not argv:
        raise InvalidError("argv: say what to run.")
    if argv[:1] == command[:1] and not request.environment:
        return argv
    if request.kind == "interactive":
        return argv if request.image and argv and not _PYTHON.fullmatch(argv[0]) else command
    has_python = _PYTHON.fullmatch(os.path.basename(command[0]))
    if has_python and _PYTHON.fullmatch(argv[0]):
        return [command[0], *argv[1:]]
    if environment.image or argv[0] == command[0]:
        return argv
    if argv[0] == os.path.basename(command[0]):
        return [command[0], *argv[1:]]
    if has_python:
        return [command[0], "-c", _BECOME, *argv]
    raise InvalidError(f"argv: in this environment, a command begins with {command[0]}.")


def _check_image(directory: Directory, image: str) -> None:
    patterns = directory.settings.allowed_images
    if not any(fnmatchcase(with_tag(image), p) or fnmatchcase(image, p) for p in patterns):
        raise ForbiddenError(
            f"This site does not allow the image {image!r}. Choose an environment "
            f"({', '.join(list(directory.environments)[:20])}), or ask an admin to add it."
        )
