"""The words in which waits and refusals are told."""

from collections.abc import Iterable

from ..core.slots import (
    CPU,
    CUDA_DEVICE,
    CUDA_SHARES,
    MEM,
    ROCM_DEVICES,
    SCRATCH,
    describe_amount,
    format_amount,
)
from .demand import Demand, gpu_slot, to_amount
from .ledger import SESSIONS, Account, Excess

_NOUNS = {
    CPU: "CPU",
    MEM: "memory",
    SCRATCH: "scratch disk",
    CUDA_SHARES: "GPU",
    ROCM_DEVICES: "GPU",
}


def noun(name: str) -> str:
    return _NOUNS.get(name, name)


def counted(count: float, thing: str) -> str:
    return f"{count:.0f} {thing}{'' if count == 1 else 's'}"


def figure(name: str, units: float) -> str:
    """`0.5`, or `2 GiB`."""
    return format_amount(name, to_amount(name, max(units, 0)))


def quantity(name: str, units: float) -> str:
    """`0.5 GPU`, or `2 GiB of memory`."""
    if name == SESSIONS:
        return counted(units, "session")
    return describe_amount(name, to_amount(name, units))


def ordinal(number: int) -> str:
    special = {} if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{special.get(number % 10, 'th')}"


def listed(items: Iterable[str], joint: str = "and") -> str:
    *rest, last = items
    return f"{', '.join(rest)} {joint} {last}" if rest else last


def gpu_name(demand: Demand) -> str:
    assert demand.selector
    return gpu_slot(demand.selector.kind)


def gpus_asked(demand: Demand, kernels: int = 1) -> str:
    assert demand.selector
    asked = quantity(gpu_name(demand), demand.cards * demand.share * kernels)
    models = demand.selector.models
    return f"{asked} ({listed(sorted(models), 'or')})" if models else asked


def whose_quota(account: Account) -> str:
    quota = "servers' quota" if account.of_servers else "quota"
    if account.level == "user":
        return f"your {quota}"
    return f'the {quota} of {account.level} "{account.name}"'


def quota_limit(excess: Excess) -> str:
    account, name, _ = excess
    limit, slots = account.limit(name), account.quota.slots if account.quota else {}
    by_device = name == CUDA_SHARES and slots.get(CUDA_DEVICE) == to_amount(name, limit)
    return quantity(CUDA_DEVICE if by_device else name, limit)
