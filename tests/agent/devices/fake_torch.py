"""A stand-in for `torch.cuda`, which starts CUDA as lazily as PyTorch's and has its limit.

`install(folder)` makes it importable from there, and `TAKE` is code that uses it.
"""

import os
from pathlib import Path
from types import SimpleNamespace

TAKE = """
import torch
def take(gib):
    try:
        return torch.cuda.allocate(gib * 2**30)
    except torch.cuda.OutOfMemoryError:
        return "out of memory"
"""

_TOTAL = 16 * 2**30
_queued, _state = [], SimpleNamespace(started=False, fraction=1.0)


class OutOfMemoryError(RuntimeError):
    pass


def install(folder):
    (package := Path(folder, "torch")).mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").write_text("from . import cuda\n")
    (package / "cuda.py").write_text(Path(__file__).read_text())


def is_initialized():
    return _state.started


def _lazy_call(call):
    call() if _state.started else _queued.append(call)


def _lazy_init():
    if "per_process_memory_fraction" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
        raise RuntimeError("Unrecognized CachingAllocator option")  # as in release 2.5
    if not _state.started:
        _state.started = True
        for call in _queued:
            call()


def get_device_properties(device):
    _lazy_init()
    return SimpleNamespace(total_memory=_TOTAL)


def set_per_process_memory_fraction(fraction, device=None):
    _lazy_init()
    if not (isinstance(fraction, float) and 0 <= fraction <= 1):
        raise ValueError(f"Invalid fraction: {fraction!r}")
    _state.fraction = fraction


def allocate(size):
    _lazy_init()
    if size > _state.fraction * _TOTAL:
        raise OutOfMemoryError("CUDA out of memory.")
    return "taken"
