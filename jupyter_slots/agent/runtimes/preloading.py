"""Which kernels can be forked from a preloader, and the steps that ask it to."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping

from ...core.channels import API_TOKEN
from ...core.plan import KernelPlan
from ...core.sizes import MIB, format_size
from ...core.slots import MEM
from .base import Sandbox
from .environments import is_python

OWN_VARIABLES = (
    "JPY_SESSION_NAME",
    "JPY_CONNECTION_FILE_NAME",
    "SLOTS_SESSION_ID",
    "SLOTS_KERNEL_ID",
    API_TOKEN,
    "TENSORBOARD_PROXY_URL",
    "DASK_DISTRIBUTED__DASHBOARD__LINK",
)
"""Those that differ from one kernel to the next, and that no import reads."""

_LEAST_MEMORY = 256 * MIB  # the preloader's own pages count against the limit
_MOST_SLOW_MODULES = 4  # so many may use up their patience


def why_not_forked(plan: KernelPlan) -> str | None:
    """None for ipykernel, started in the usual way and with memory to spare."""
    split = plan.argv.index("-m") if "-m" in plan.argv else 0
    if not (
        plan.kind == "interactive"
        and split
        and is_python(plan.argv[0])
        and all(flag.startswith("-") for flag in plan.argv[1:split])
        and plan.argv[split + 1 : split + 2] in (["ipykernel_launcher"], ["ipykernel"])
    ):
        return "this kernel's command is not `python -m ipykernel_launcher`"
    if plan.slots[MEM] < _LEAST_MEMORY:
        return f"this kernel has less than {format_size(_LEAST_MEMORY)} of memory"
    return None if plan.image or sys.platform == "linux" else "this kernel does not run on Linux"


def imports_depend_on_folder(plan: KernelPlan) -> bool:
    program, search = plan.argv[0], plan.variables.get("PYTHONPATH")
    relative = bool(search) and not all(map(os.path.isabs, str(search).split(":")))
    fixed = os.path.isabs(program) or (bool(plan.image) and "/" not in program)
    return relative or not fixed or "/shims/" in program  # a shim picks its Python by the folder


def preload_steps(
    plan: KernelPlan,
    sandbox: Sandbox,
    job: str,
    runner: list[str],
    argv: list[str],
    variables: Mapping[str, str],
    patience: float,
    spare_for: float,
) -> list[list[str]]:
    """They end the job with the kernel's status, or pass on to a plain start."""
    python = runner + argv[: argv.index("-m")]
    common = sorted(item for item in variables.items() if item[0] not in OWN_VARIABLES)
    same = [python, common, imports_depend_on_folder(plan) and plan.cwd, plan.preload]
    # The preloader of a sandbox that an earlier release made only compares this text.
    fingerprint = json.dumps(
        {
            "digest": digest(same, sandbox.secrets),
            "modules": plan.preload,
            "patience": patience,
            "total_patience": _MOST_SLOW_MODULES * patience,
            # A kernel may come to have its own copy of every page.
            "most_memory": int(plan.slots[MEM]) // 2 if plan.preload else 0,
        }
    )
    line = f"{sandbox.secrets}/preloader"
    preload = ["preload", line, *python, f"{sandbox.folder}/preloader.py", fingerprint]
    if spare_for:
        return [[*preload, str(spare_for)], ["fork_kernel", line, "{}"], ["exit"]]
    request = {
        "fingerprint": fingerprint,
        "pid_file": f"{sandbox.folder}/{job}.started",
        "report_file": f"{sandbox.folder}/{job}.imports",
        "cwd": plan.cwd,
        "variables": {name: variables.get(name) for name in OWN_VARIABLES},
        "argv": [plan.argv[0], *argv[1:]],
    }
    fork = ["fork_kernel", line, json.dumps(request)]
    return [fork, [*preload, "0"], fork]


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode(errors="replace")).hexdigest()
