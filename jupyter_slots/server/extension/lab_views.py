"""What a browser is told of sessions. `labextension/src/views.ts` has the other side."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...core.views import Session

# Fields are named, so that a kernel's endpoint and ticket never reach a browser.
USAGE = {"cpu", "mem", "gpu", "gpu_mem", "gpu_mem_limit"}
_KERNEL = dict.fromkeys(["agent", "slots", "cores", "devices", "generation", "progress"], True)
_SESSION = {
    **dict.fromkeys(["id", "name", "user", "kind", "status", "reason", "preset", "agent"], True),
    **dict.fromkeys(["slots", "position", "expected_start", "created_at", "started_at"], True),
    "array": True,
    "kernels": {"__all__": {**_KERNEL, "usage": USAGE, "disk": True}},
}
_OWN_SESSION = {
    **_SESSION,
    **dict.fromkeys(["short_reason", "held_up_by", "notices", "ending"], True),
    **dict.fromkeys(["can_sleep", "snapshot", "wakes", "ended_at"], True),
    "kernels": {"__all__": {**_KERNEL, "usage": USAGE, "disk": True, "imports": True}},
}
_JOB = {
    **_OWN_SESSION,
    **dict.fromkeys(["state", "attempt", "can_retry", "array_id", "array_index"], True),
    **dict.fromkeys(["notebook", "output", "log_file", "time_limit"], True),
}


def show_any(session: Session) -> dict[str, Any]:
    return dump(
        session, _SESSION | dict.fromkeys(["third_person_reason", "unused", "idle_since"], True)
    )


def show_own(session: Session, root: Path) -> dict[str, Any]:
    return dump(session, _OWN_SESSION) | _relative(root, path=session.notebook)


def show_job(job: Session, root: Path) -> dict[str, Any]:
    """It blocks. A result is offered once nothing writes to it any longer."""
    ran = job.status.finished and job.started_at
    result = job.output if ran and job.output and os.path.isfile(job.output) else None
    paths = _relative(root, path=job.notebook, output=job.output, result=result)
    return dump(job, _JOB) | paths


def dump(model: BaseModel, include: Any = None) -> dict[str, Any]:
    return model.model_dump(mode="json", include=include, exclude_none=True)


def _relative(root: Path, **files: str | None) -> dict[str, str]:
    """Those that this server can open, by the paths that it knows them by."""
    paths = {key: Path(os.path.normpath(file)) for key, file in files.items() if file}
    return {key: str(p.relative_to(root)) for key, p in paths.items() if p.is_relative_to(root)}
