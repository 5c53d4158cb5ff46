"""Warm kernels: sandboxes made ahead, in which the imports are done and no kernel has run."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import SlotsError
from ...core.fields import new_id
from ...core.messages import Notice
from ...core.plan import KernelPlan
from ...core.slots import CPU, GPU_SLOTS, MEM, Slots
from ..devices import Grant
from ..runtimes.environments import environment_folders
from ..runtimes.kernel_process import KernelProcess
from ..runtimes.live_log import LiveLog
from ..runtimes.preloading import OWN_VARIABLES, digest, imports_depend_on_folder, why_not_forked
from ..runtimes.supervisor import Supervisor
from . import sandboxes
from .services import Services

_DELAY = 1.0  # so that making a spare does not slow the start of the kernel that it follows
_MOST_EACH = 4  # for one user
_LONGEST_RUSH = 120  # a start that hangs must not hold spares off for good
_ORPHAN_TIME = 60  # this long after its time, the spare of an agent that was killed ends itself

log = logging.getLogger(__name__)


@dataclass
class _Spare:
    """One sandbox that was made ahead, or is being made."""

    plan: KernelPlan
    dropped: asyncio.Event = field(default_factory=asyncio.Event)
    supervisor: Supervisor | None = None
    grant: Grant | None = None
    surroundings: object = None
    begun: bool = False
    imports: KernelProcess | None = None
    claimed: bool = False

    @property
    def is_being_made(self) -> bool:
        return self.begun and (self.imports is None or self.imports.state().code is None)


class Spares:
    """Makes sandboxes ahead, and hands one to a kernel that it fits.

    At most one for each way that a user starts kernels, and only in room that nobody holds.

    A spare serves only a plan that would have made the same sandbox, and serves it once.
    Nothing about it is stored, so the next agent removes any that this one leaves.
    """

    def __init__(self, services: Services, is_starting: Callable[[], bool]) -> None:
        self._services, self._is_starting = services, is_starting
        self._spares: dict[str, _Spare] = {}
        self._lives: dict[str, asyncio.Task[None]] = {}

    @property
    def held(self) -> Slots:
        return Slots.total(spare.plan.slots for spare in self._spares.values() if spare.supervisor)

    def owns(self, sandbox_id: str) -> bool:
        return sandbox_id in self._lives

    def expect(self, plan: KernelPlan, *, has_ended: bool = False) -> None:
        """Prepare for another kernel like this one."""
        config = self._services.config
        if not (config.warm_kernels and config.fast_restart and _can_be_spared(plan)):
            return
        if (likeness := _likeness(plan)) in self._spares:
            return
        if plan.preload and not _is_within_quota(plan, plan.slots, has_ended=has_ended):
            return
        owned = [key for key, other in self._spares.items() if other.plan.user == plan.user]
        if len(owned) >= _MOST_EACH:
            self._drop(owned[0])
        while len(self._spares) >= config.warm_kernels:
            self._drop(next(iter(self._spares)))
        name = new_id()
        variables = {k: v for k, v in plan.variables.items() if k not in OWN_VARIABLES}
        own = {"kernel_id": name, "session_id": name, "variables": variables}
        own |= {"key": "", "token": ""}
        spare = self._spares[likeness] = _Spare(plan.model_copy(update=own))
        self._lives[name] = asyncio.create_task(self._live(likeness, spare))
        self._keep_within_quota(plan, has_ended=has_ended)

    async def claim(self, plan: KernelPlan, grant: Grant) -> tuple[Supervisor, list[Notice]] | None:
        """A sandbox for this granted kernel, if a spare fits. Others give way to it."""
        spare = self._spares.get(likeness := _likeness(plan)) if self._spares else None
        if spare is None or spare.supervisor is None:
            self._keep_within_quota(plan)
            await self.give_way()
            return None
        del self._spares[likeness]
        self._keep_within_quota(plan)
        try:
            notices = None
            with suppress(SlotsError, OSError):  # a cold start will say what is wrong
                notices = await asyncio.to_thread(self._hand_over, spare, plan, grant)
            await self.give_way()
        finally:  # last, so that no sweep meets a sandbox that is nobody's
            spare.dropped.set()
        if spare.claimed and plan.preload and spare.imports and spare.is_being_made:
            spare.imports.signal("KILL")  # it only awaits the preloader, and holds up the kernel
        return None if notices is None else (spare.supervisor, notices)

    async def give_way(self) -> None:
        """Drop spares, oldest first, until none holds room that has been granted."""
        while self._spares and self._services.machine.overdrawn():
            # Chosen afresh each time: others are claimed and dropped during the wait.
            likeness, spare = next(iter(self._spares.items()))
            self._drop(likeness)
            await asyncio.to_thread(self._services.machine.release, spare.plan.kernel_id)

    async def close(self) -> None:
        for likeness in list(self._spares):
            self._drop(likeness)
        if lives := list(self._lives.values()):
            await asyncio.wait(lives, timeout=30)
        for life in lives:
            life.cancel()

    def _keep_within_quota(self, plan: KernelPlan, *, has_ended: bool = False) -> None:
        """Drop its owner's spares that preload, oldest first, until the quota has room for all."""
        owned = {
            likeness: spare.plan.slots
            for likeness, spare in self._spares.items()
            if spare.plan.user == plan.user and spare.plan.preload
        }
        while owned and not _is_within_quota(
            plan, Slots.total(owned.values()), has_ended=has_ended
        ):
            self._drop(oldest := next(iter(owned)))
            del owned[oldest]

    def _drop(self, likeness: str) -> None:
        self._spares.pop(likeness).dropped.set()

    async def _live(self, likeness: str, spare: _Spare) -> None:
        services, name = self._services, spare.plan.kernel_id
        try:
            if await self._await_calm(spare):
                await self._warm(spare)
                await _is_set_within(spare.dropped, services.config.warm_lifetime)
        except (SlotsError, OSError, sandboxes.Abandoned) as error:
            log.debug("No spare kernel was made: %s", error)
        except Exception:
            log.exception("A spare kernel could not be made")
        if self._spares.get(likeness) is spare:
            self._drop(likeness)
        await spare.dropped.wait()  # a claim may be under way
        if not spare.claimed:
            if spare.supervisor:
                spare.supervisor.close()
            with suppress(SlotsError, OSError):  # else the next sweep finds it
                await services.in_pool(sandboxes.clear, services, name, None)
        del self._lives[name]

    async def _await_calm(self, spare: _Spare) -> bool:
        """Kernels that somebody waits for get the CPUs first, and then one spare at a time.

        False if this one is dropped meanwhile.
        """
        deadline = time.monotonic() + _LONGEST_RUSH
        while not await _is_set_within(spare.dropped, _DELAY):
            busy = any(other.is_being_made for other in self._spares.values())
            if not (busy or self._is_starting()) or time.monotonic() > deadline:
                return True
        return False

    async def _warm(self, spare: _Spare) -> None:
        services, plan = self._services, spare.plan
        spare.begun = True
        grant = await asyncio.to_thread(services.machine.grant, plan, spare=True)
        spare.grant = grant
        spare.surroundings = await services.in_pool(_surroundings, services, plan)
        supervisor, _ = await sandboxes.place(services, plan, grant, spare.dropped, _never_pull)
        output = LiveLog(supervisor.folder, plan.kernel_id, services.config.max_log_size)
        spare.imports = KernelProcess(supervisor, plan.kernel_id, 0)
        spare.imports.warm(
            plan, output, services.config, services.config.warm_lifetime + _ORPHAN_TIME
        )
        spare.supervisor = supervisor

    def _hand_over(self, spare: _Spare, plan: KernelPlan, grant: Grant) -> list[Notice] | None:
        services, supervisor, own = self._services, spare.supervisor, spare.grant
        assert supervisor
        assert own
        sandbox = supervisor.sandbox
        try:
            if not supervisor.connected or _surroundings(services, plan) != spare.surroundings:
                return None
            if len(grant.cores) != len(own.cores):  # its thread counts would be wrong
                return None
            runtime = services.runtimes.named(sandbox.runtime)
            runtime.hand_over(sandbox, supervisor.folder, grant, moved=grant.cores != own.cores)
            # What plugins made for the spare, such as the folder of a GPU's share, is in use.
            grant.memo, own.memo = own.memo, grant.memo
        finally:
            services.machine.release(spare.plan.kernel_id)
        services.logs.drop(plan.kernel_id)
        spare.claimed = True
        notices = services.machine.started(plan.kernel_id, sandbox.pid, sandbox.container_id)
        return [*grant.notices, *sandbox.notices, *notices]


def _can_be_spared(plan: KernelPlan) -> bool:
    """A bootstrap script must not run unasked.

    A container gets its GPU when it is made. So at a shared site, a spare's owner could use a card
    that has been granted to nobody.
    """
    slots = {CPU, MEM, *GPU_SLOTS} if plan.personal else {CPU, MEM}
    plain = set(plan.slots) <= slots and not (plan.members or plan.inside or plan.bootstrap)
    return plain and not why_not_forked(plan)


def _is_within_quota(plan: KernelPlan, spares: Slots, *, has_ended: bool) -> bool:
    """Whether its owner's quota has room for these spares, beside the plan's kernel or after it."""
    needed = spares - plan.slots if has_ended else spares
    return all(needed[name] <= left for name, left in plan.quota_left.items())


def _likeness(plan: KernelPlan) -> str:
    """Equal for plans whose kernels could start in the same sandbox, from the same imports."""
    own = {"kernel_id", "session_id", "generation", "revision", "key", "cwd", "variables"}
    own |= {"sleep", "wake_from", "token", "quota_left"}
    variables = sorted(item for item in plan.variables.items() if item[0] not in OWN_VARIABLES)
    cwd = Path(plan.cwd or plan.identity.home)
    mounted = not plan.personal or any(cwd.is_relative_to(mount.target) for mount in plan.mounts)
    anywhere = (
        (mounted or plan.sees_machine) and bool(plan.argv) and not imports_depend_on_folder(plan)
    )
    return digest(plan.model_dump_json(exclude=own), variables, anywhere or cwd)


def _surroundings(services: Services, plan: KernelPlan) -> object:
    """It changes when a new sandbox would get another image, or other folders."""
    paths = [Path(mount.source) for mount in plan.mounts]
    if plan.catalogued and not plan.image:
        paths += [*environment_folders(plan), Path("/etc/ld.so.cache")]
    inodes = {}
    for path in paths:
        with suppress(OSError):
            inodes[path] = os.stat(path).st_ino if path.is_absolute() else 0
    if plan.sees_machine:
        return inodes, set(os.listdir("/"))
    # A working folder behind a link is mounted for itself.
    linked = plan.personal and plan.cwd and _behind_link(plan.cwd, plan)
    return inodes, linked, plan.image and services.runtimes.docker.images.id_of(plan.image)


def _behind_link(cwd: str, plan: KernelPlan) -> str | None:
    real = Path(os.path.realpath(cwd))
    seen = any(real.is_relative_to(os.path.realpath(mount.source)) for mount in plan.mounts)
    return None if seen else str(real)


def _never_pull(progress: object) -> None:
    raise sandboxes.Abandoned


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
