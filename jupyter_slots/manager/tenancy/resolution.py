"""From a request to what its owner may have, with every name resolved."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ...core.errors import ForbiddenError, InvalidError, RefusedError, TooLargeError, TooManyError
from ...core.machine import Offer
from ...core.messages import Notice
from ...core.plan import Identity, Mount
from ...core.requests import SessionRequest, Workers
from ...core.site.models import MAX_PENDING, Environment, Policy, User
from ...core.site.names import no_such
from ...core.sizes import KIB, format_duration, format_size
from ...core.slots import MEM, UNLIMITED, Slots
from ...core.spec import Spec, WorkerSpec
from ...core.statuses import Status
from ...store.sessions import SessionRow
from ..callers import Caller
from .catalogue import Program, choose_program, gpu_needs_of, preload_of, size_refusal
from .directory import Directory
from .mounting import files_of, login_folders
from .tenancy import Tenancy

_USUAL_PENDING = 1000
_HIGHEST_PRIORITY = 1000
_LONGEST_COMMAND = 256 * KIB


@dataclass(frozen=True)
class Admitted:
    """A request that the site allows: what to run, whom to charge, and what to tell its owner."""

    spec: Spec
    group: str | None
    notices: list[Notice] = field(default_factory=list)


def resolve(
    tenancy: Tenancy,
    caller: Caller,
    request: SessionRequest,
    *,
    own_sessions: Collection[SessionRow],
    offers: Iterable[Offer],
    server: bool,
) -> Admitted:
    """Fill in a request from the site, or raise the reason why the caller may not have it."""
    directory, personal = tenancy.directory, tenancy.config.personal
    user = tenancy.user(caller.user)
    policy = directory.policy_of(user)
    _check_policy(caller, policy, request)
    commands = [*request.argv]
    for workers in request.workers or ():
        commands += [*workers.argv, *(workers.only_variables or ())]
    check_length(caller, commands, request.variables)
    if not server:  # A server is where its owner would cancel the others from.
        check_room_to_wait(own_sessions, caller, policy)
    group = choose_group(directory, user, request.group)
    scaling_groups = choose_scaling_groups(tenancy, caller, group, request.scaling_group)

    preset = directory.preset(request.preset or directory.default_preset)
    if request.into is not None:
        if not request.argv:
            raise InvalidError("argv: say what to run.")
        slots, program = Slots(), Program(request.argv)
    else:
        slots = Slots({**preset.slots, **request.slots})
        program = choose_program(directory, request, personal=personal)
        if flaw := size_refusal(directory, slots, program.environment):
            raise RefusedError(flaw)

    files = files_of(tenancy, caller.user, request)
    identity, mounts = files.identity, files.mounts
    cwd, notices = _working_folder(tenancy, request.cwd, identity, mounts)
    # A Jupyter server keeps its own state there.
    logins = [] if server else login_folders(tenancy, caller.user, mounts)
    offers, time_limit = list(offers), request.time_limit or policy.time_limit or None
    _check_signal(request, time_limit)
    spec = Spec(
        slots=slots,
        kernels=request.all_kernels,
        workers=[
            _workers(directory, request, program, each, offers) for each in request.workers or ()
        ],
        preset=request.preset or (None if request.slots or request.into else preset.name),
        shared_memory=request.shared_memory or preset.shared_memory,
        gpu_models=request.gpu_models or preset.gpu_models,
        gpu_needs=gpu_needs_of(directory, program.environment, program.image, offers),
        scaling_groups=scaling_groups,
        priority=request.priority,
        preemptible=request.preemptible,
        time_limit=time_limit,
        idle_timeout=policy.idle_timeout or None,
        reclaim=policy.reclaim,
        disk=policy.disk,
        grow_to=_growth_limit(policy, directory.environments.get(program.environment or "")),
        starts_at=request.starts_at.timestamp() if request.starts_at else None,
        one_machine=request.one_machine,
        colocate=request.colocate,
        exclusive=request.exclusive,
        into=request.into,
        personal=personal,
        environment=program.environment,
        image=program.image,
        argv=program.argv,
        resource_dir=program.resource_dir,
        catalogued=program.catalogued,
        bootstrap=program.bootstrap,
        preload=preload_of(directory, program.environment, request.preload),
        container_options={**directory.settings.container_options, **program.container_options},
        identity=identity,
        mounts=mounts,
        hidden=[tenancy.config.state_dir, *logins],
        cwd=cwd,
        can_wake=bool(request.can_wake),
        parameters=request.parameters or {},
        output=request.output,
        log_file=request.log_file,
        signal=request.signal,
        grace=request.grace,
        requeues=request.requeue or 0,
        notify=request.notify,
        for_shell=bool(request.for_shell),
    )
    return Admitted(spec, group, [*files.notices, *notices])


def _workers(
    directory: Directory, head: SessionRequest, heads: Program, asked: Workers, offers: list[Offer]
) -> WorkerSpec:
    """They are resolved as a job of their own would be, by default in the head's environment."""
    preset = directory.preset(asked.preset or directory.default_preset)
    slots = Slots({**preset.slots, **asked.slots})
    environment, image = asked.environment, asked.image
    if not (environment or image):
        environment, image = heads.environment, None if heads.environment else heads.image
    job = SessionRequest(
        kind="batch", argv=asked.argv or head.argv, environment=environment, image=image
    )
    program = choose_program(directory, job, personal=directory.personal)
    if flaw := size_refusal(directory, slots, program.environment):
        raise RefusedError(f"For the workers: {flaw}")
    return WorkerSpec(
        count=asked.count,
        awaited=not asked.argv if asked.awaited is None else asked.awaited,
        only_variables=asked.only_variables,
        slots=slots,
        preset=asked.preset or (None if asked.slots else preset.name),
        shared_memory=preset.shared_memory,
        gpu_models=asked.gpu_models or preset.gpu_models,
        gpu_needs=gpu_needs_of(directory, program.environment, program.image, offers),
        environment=program.environment,
        image=program.image,
        argv=program.argv,
        catalogued=program.catalogued,
        bootstrap=program.bootstrap,
        container_options={**directory.settings.container_options, **program.container_options},
    )


def _check_signal(request: SessionRequest, time_limit: float | None) -> None:
    if request.signal is None:
        return
    if time_limit is None:
        raise InvalidError("signal: it comes before a time limit, and there is none. Give one.")
    if request.signal.before >= time_limit:
        raise InvalidError(
            f"signal: {format_duration(request.signal.before)} before a limit of "
            f"{format_duration(time_limit)} is before the job starts. Ask for it later."
        )


def choose_group(directory: Directory, user: User, named: str | None) -> str | None:
    if named is None:
        return user.groups[0] if user.groups else None
    if named not in (groups := directory.chargeable_groups(user)):
        yours = f"Yours are: {', '.join(groups)}." if groups else "You are in none."
        fault = (
            "You are not in a group" if named not in user.groups else "No quota goes with the group"
        )
        raise ForbiddenError(f"{fault} named {named!r}. {yours}")
    return named


def choose_scaling_groups(
    tenancy: Tenancy, caller: Caller, group: str | None, named: str | None
) -> list[str]:
    granted = tenancy.keypairs.granted(caller)
    allowed = tenancy.directory.scaling_groups_of(tenancy.user(caller.user), group, granted)
    if named is None:
        return allowed
    if named not in allowed:
        raise ForbiddenError(no_such("scaling group open to you named", named, allowed))
    return [named]


def check_room_to_wait(sessions: Collection[SessionRow], caller: Caller, policy: Policy) -> None:
    most = policy.max_pending or (MAX_PENDING if caller.role == "admin" else _USUAL_PENDING)
    waiting = (s.status is Status.PENDING and not s.array_id for s in sessions)  # An array is one.
    if len(sessions) >= most and sum(waiting) >= most:
        raise TooManyError(
            f"You have as many sessions waiting as your policy allows ({most}). "
            "Cancel one, or ask again when one has started."
        )


def _check_policy(caller: Caller, policy: Policy, request: SessionRequest) -> None:
    def refusal(asked: str, most: object) -> RefusedError:
        return RefusedError(
            f"You asked for {asked}, but your policy allows {most} at most. "
            "Ask for less, or ask an admin to raise it."
        )

    highest = policy.max_priority
    if highest is None:
        highest = _HIGHEST_PRIORITY if caller.role == "admin" else 0
    if request.priority > highest:
        raise refusal(f"priority {request.priority}", highest)
    if policy.max_kernels and request.all_kernels > policy.max_kernels:
        raise refusal(f"{request.all_kernels} kernels in one session", policy.max_kernels)
    if policy.time_limit and (asked := request.time_limit or 0) > policy.time_limit:
        raise refusal(
            f"a time limit of {format_duration(asked)}", format_duration(policy.time_limit)
        )


def _growth_limit(policy: Policy, environment: Environment | None) -> int | None:
    most = environment.max_slots.get(MEM, UNLIMITED) if environment else UNLIMITED
    return int(most.min(policy.grow_memory_to)) if policy.grow_memory_to else None


def check_length(caller: Caller, argv: list[str], variables: dict[str, str]) -> None:
    """Refuse a long command, which the manager would hold in memory for the session's life."""
    length = sum(map(len, [*argv, *variables, *variables.values()]))
    if length > _LONGEST_COMMAND and caller.role != "admin":
        raise TooLargeError(
            f"The command and its variables come to {format_size(length)}; the most is "
            f"{format_size(_LONGEST_COMMAND)}. Put long input in a file."
        )


def _working_folder(
    tenancy: Tenancy, cwd: str | None, identity: Identity, mounts: list[Mount]
) -> tuple[str | None, list[Notice]]:
    """The folder to start in. An admin such as root is lent another uid, with its own home."""
    owner = tenancy.owner
    lent = identity.name == owner.name and identity.uid != owner.uid
    if not lent or not cwd or any(PurePosixPath(cwd).is_relative_to(m.target) for m in mounts):
        return cwd, []
    text = (
        f"Kernels here never run as {owner.name}. This one runs as uid {identity.uid} and starts "
        f"in {identity.home}, without {cwd}. A site file can add mounts and users."
    )
    return None, [Notice(id="lent-account", text=text)]
