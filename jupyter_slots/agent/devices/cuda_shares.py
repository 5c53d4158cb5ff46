"""Telling a kernel's libraries, and MPS, about its share of a GPU."""

import math
from decimal import Decimal

from ...core.machine import Finding
from ...core.plan import KernelPlan, Mount
from ...core.sizes import MIB
from ...core.slots import amount_to_json
from .plugin import Grant

CONTEXT = 512 * MIB  # CUDA's own, in each process, beside what a library allocates


def library_variables(
    plan: KernelPlan, share: Decimal, memory: int, capped: bool
) -> dict[str, str]:
    """Left alone, JAX takes three quarters of the card at its start, and TensorFlow nearly all."""
    variables = {
        "JUPYTER_SLOTS_GPU_SHARE": amount_to_json(share),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    if limit := int(share * memory):
        pool = max(limit - CONTEXT, limit // 2)
        # JAX refuses to start with both of these names set.
        old, new = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
        # Under the driver's cap, a process is told that the card is the size of the cap.
        fraction = pool / (limit if capped else memory)
        variables[new if new in plan.variables else old] = f"{fraction:.4f}"
        variables["TF_PER_DEVICE_MEMORY_LIMIT_MB"] = str(max(1, pool // MIB))
    return variables


def join_mps(grant: Grant, folder: str) -> None:
    grant.variables["CUDA_MPS_PIPE_DIRECTORY"] = folder
    grant.mounts.append(Mount(source=folder, target=folder))
    grant.add_options(ipc_mode="host")  # clients share memory with the server


def mps_limits(share: Decimal, memory: int) -> dict[str, str]:
    return {
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(math.ceil(share * 100)),
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={max(1, int(share * memory) // MIB)}M",
    }


def cap_finding(no_driver_cap: str, mps: bool) -> Finding:
    """Names the strongest cap that applies. `no_driver_cap` says what the driver's cap lacks."""
    watchdog = "the watchdog warns a kernel that is over its share, then stops it."
    if not no_driver_cap:
        text = f"The driver caps each kernel's GPU memory, by cgroup. Behind that, {watchdog}"
        return Finding(subject="GPU shares", level="ok", text=text)
    if mps:
        text = f"MPS caps the GPU memory and threads of each process. Behind that, {watchdog}"
        return Finding(subject="GPU shares", level="ok", text=text)
    return Finding(
        subject="GPU shares",
        level="warning",
        text=f"GPU memory is only watched: {watchdog}",
        fix=f"The driver's own cap needs {no_driver_cap}. Or run MPS, and set CudaPlugin.mps.",
    )
