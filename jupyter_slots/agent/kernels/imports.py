"""Reads what a kernel's preloader says of its imports, and words the problems for its owner."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from ...core.messages import Notice
from ...core.plan import KernelPlan
from ...core.preload import MOST_MODULES, Import
from ...core.sizes import format_duration
from ..config import AgentConfig
from ..runtimes.kernel_process import KernelProcess
from ..runtimes.preloading import digest, why_not_forked

NOTICE = "preload"
_MOST_NAMED = 5
_UNFORKED = "unforked"
_REPORT: TypeAdapter[list[Import]] = TypeAdapter(
    Annotated[list[Import], Field(max_length=2 * MOST_MODULES)]
)
_REASONS = {
    "error": "importing it failed ({detail})",
    "crash": "importing it ended Python",
    "slow": "its import, or the whole list's, took too long (each module has {patience})",
    "memory": "with it the preloaded modules would take over half of this kernel's memory",
    "gpu": "importing it starts the GPU's driver, which would not work in a copy of the process",
    "thread": "importing it starts a thread, which a copy of the process would lack",
    "process": "importing it starts another process",
    "file": "importing it keeps {detail} open, which one kernel would leave to the next",
    "shell": "importing it needs a running kernel ({detail})",
    "seed": "importing it seeds Python's random numbers, which each new kernel would undo",
    "local": "it is in the notebook's folder, and only installed modules are preloaded",
    "hidden": "it imports {detail}, and the notebook's folder has a module of that name",
}


def read_imports(process: KernelProcess, plan: KernelPlan) -> list[Import]:
    """Of a kernel that has answered. Its owner can write the report, so a wrong one is ignored."""
    if (report := process.import_report()) is None:
        return [Import(name=name, problem=_UNFORKED) for name in plan.preload]
    with suppress(ValidationError):
        return _REPORT.validate_json(report)
    return []


def preload_notices(
    plan: KernelPlan, imports: list[Import], config: AgentConfig
) -> Iterator[Notice]:
    """One notice, if some of the modules that the plan names are not preloaded."""
    left_out = [each for each in imports if each.problem]
    patience = format_duration(config.preload_patience)
    sentences = [
        f"{each.name} is not preloaded: "
        + _REASONS.get(str(each.problem), "it cannot be").format(
            detail=each.detail, patience=patience
        )
        + "."
        for each in left_out[:_MOST_NAMED]
    ]
    if more := left_out[_MOST_NAMED:]:
        sentences.append(f"Nor are {len(more)} more.")
    if left_out and left_out[0].problem == _UNFORKED:
        off = "" if config.fast_restart else "this machine's agent has fast_restart turned off"
        why = off or why_not_forked(plan) or "this kernel could not be forked"
        sentences = [f"Nothing is preloaded, as {why}."]
    if sentences:
        text = " ".join([*sentences, "Your cells import as usual."])
        yield Notice(id=f"{NOTICE}-{digest(text)[:12]}", text=text, until=NOTICE)
