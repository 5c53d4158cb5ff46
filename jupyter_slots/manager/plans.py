"""Turning a stored session into a job for the scheduler, and into plans for its agents."""

import json
import random
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from ..core.hub import SERVER_PORT
from ..core.packages import KeptPackages
from ..core.plan import KernelPlan, Member
from ..core.slots import Slots
from ..core.spec import Resize, Spec
from ..scheduler import Job, Part
from ..store.sessions import KernelRow, SessionRow
from .agent_registry import AgentRegistry

# Below the range that Linux hands out by itself.
_PUBLISHED_PORTS, _MEETING_PORTS = range(20000, 29500), range(29500, 32000)


def job_of(
    session: SessionRow,
    after: frozenset[str] = frozenset(),
    slots: Slots | None = None,
    prefers: str | None = None,
) -> Job:
    spec = session.spec
    return Job(
        id=session.id,
        slots=slots or spec.slots,
        user=session.user,
        group=session.group,
        domain=session.domain,
        scaling_groups=tuple(spec.scaling_groups),
        kernels=spec.heads,
        parts=tuple(
            Part(each.slots, each.count, frozenset(each.gpu_models), each.gpu_needs, each.image)
            for each in spec.workers
        ),
        one_machine=spec.one_machine,
        gpu_models=frozenset(spec.gpu_models),
        gpu_needs=spec.gpu_needs,
        image=spec.image,
        prefers=prefers,
        priority=spec.priority,
        preemptible=spec.preemptible,
        time_limit=spec.time_limit,
        starts_at=spec.starts_at,
        after=after,
        after_any=after.intersection(spec.after_any),
        colocate=spec.colocate,
        exclusive=spec.exclusive,
        server=spec.server is not None,
        submitted_at=spec.queued_at or session.created_at,
        agent=spec.agent,
        interactive=session.can_be_idle,
    )


def free_port(sessions: Iterable[SessionRow], *, published: bool) -> int:
    """A port that no session has.

    It is random, as a machine may be using any, or still be clearing an ended session's network.
    """
    taken = {session.port for session in sessions}
    first = random.choice(_PUBLISHED_PORTS if published else _MEETING_PORTS)
    return next(port for port in range(first, 2**16) if port not in taken)


def held(kernel: KernelRow) -> Resize:
    """What is booked for a kernel: in the middle of a resize, the larger of each slot."""
    next_size = kernel.resize or kernel
    names = {*kernel.slots, *next_size.slots}
    return Resize(
        slots=Slots({name: max(kernel.slots[name], next_size.slots[name]) for name in names}),
        devices={
            id: max(share, next_size.devices.get(id, share)) for id, share in kernel.devices.items()
        },
    )


def plan_of(
    kernel: KernelRow,
    agents: AgentRegistry,
    secrets_of: Callable[[SessionRow], tuple[dict[str, str], str]],
    token: str,
    quota_left: dict[str, Decimal],
) -> KernelPlan:
    """What its agent needs in order to run a kernel."""
    session = kernel.session
    variables, key = secrets_of(session)
    if host := agents.by_name[kernel.agent].kernels.get(kernel.inside or ""):
        variables = secrets_of(host.session)[0] | variables
    if (workers := session.spec.workers_at(kernel.rank)) and workers.only_variables is not None:
        variables = {name: variables[name] for name in workers.only_variables if name in variables}
    spec = session.spec.at_rank(kernel.rank)
    size, several = kernel.resize or kernel, spec.kernels > 1
    return _plan(
        session,
        spec,
        kind=kernel.kind,
        kernel_id=kernel.id,
        generation=kernel.generation,
        slots=size.slots,
        devices=size.devices,
        revision=kernel.revision,
        inside=kernel.inside,
        members=[_member(agents, peer) for peer in session.kernels] if several else [],
        variables=variables | _job_variables(session),
        key=key,
        token=token if spec.server is None else "",
        quota_left=quota_left,
        log_file=spec.log_file,
        signal=spec.signal.name if spec.signal and spec.signalled == session.attempt else None,
        grace=spec.grace,
        for_shell=spec.for_shell and not kernel.rank,
        is_worker=kernel.kind != session.kind,
        time_limit=spec.time_limit,
        gpu_models=spec.gpu_models,
        one_machine=spec.one_machine,
        sleep=session.sleep.order if session.sleep and session.is_saving else None,
        wake_from=session.spec.wake_from,
    )


def likely_plan(
    session: SessionRow, variables: dict[str, str], quota_left: dict[str, Decimal]
) -> KernelPlan:
    """What the one kernel of a session that is only drafted would get."""
    own = {"kernel_id": session.id, "kind": session.kind, "slots": session.spec.slots}
    return _plan(session, session.spec, variables=variables, quota_left=quota_left, **own)


def _job_variables(session: SessionRow) -> dict[str, str]:
    variables = {}
    if session.array_id:
        variables["SLOTS_ARRAY_ID"] = session.array_id
        variables["SLOTS_ARRAY_INDEX"] = str(session.array_index)
    if session.spec.parameters:
        variables["SLOTS_PARAMETERS"] = json.dumps(session.spec.parameters, ensure_ascii=False)
    if session.is_job:
        variables["SLOTS_ATTEMPT"] = str(session.attempt)
    if session.spec.grace:
        variables["SLOTS_GRACE"] = f"{session.spec.grace:g}"
    if session.spec.signal:
        variables["SLOTS_SIGNAL"] = session.spec.signal.name
    return variables


def _plan(session: SessionRow, spec: Spec, **own: Any) -> KernelPlan:
    published = {} if spec.server is None else {"ports": {f"{SERVER_PORT}/tcp": session.port}}
    return KernelPlan(
        session_id=session.id,
        user=session.user,
        personal=spec.personal,
        may_grow=bool(spec.grow_to) and spec.kernels == 1 and spec.into is None,
        shared_memory=spec.shared_memory,
        disk=spec.disk,
        port=session.port,
        packages=_kept_packages(spec),
        image=spec.image,
        argv=spec.argv,
        resource_dir=spec.resource_dir,
        catalogued=spec.catalogued,
        any_python=spec.catalogued and spec.argv[0] == sys.executable,
        bootstrap=spec.bootstrap,
        preload=spec.preload if own["kind"] == "interactive" else [],
        container_options=spec.container_options | published,
        identity=spec.identity,
        mounts=spec.mounts,
        hidden=spec.hidden,
        cwd=spec.cwd,
        **own,
    )


def _kept_packages(spec: Spec) -> KeptPackages | None:
    # A package that a kernel installed must not be able to stop its owner's server.
    if spec.personal or spec.server is not None or not (spec.environment or spec.image):
        return None
    return KeptPackages(environment=spec.environment, image=spec.image)


def _member(agents: AgentRegistry, kernel: KernelRow) -> Member:
    agent = agents.by_name.get(kernel.agent)
    return Member(
        kernel_id=kernel.id,
        role="sub" if kernel.rank else "main",
        number=kernel.rank or 1,
        agent=kernel.agent,
        address=agent.row.offer.address if agent else "",
    )
