"""What a browser tab can watch. `labextension/src/views.ts` has the other side of these shapes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from jupyter_client.multikernelmanager import MultiKernelManager
from pydantic import BaseModel, ValidationError

from ...client import Client
from ...client.choices import Choice, SpecChoice
from ...core.errors import InvalidError
from ...core.fields import Id, describe_problems
from ...core.messages import Exit
from ...core.slots import Slots
from ...core.statuses import Status
from ...core.usage import Suggestion, UsageQuery
from ...core.views import Session
from .job_topics import (
    MembersQuery,
    read_job,
    read_jobs,
    read_members,
    read_news,
    read_subscription,
)
from .lab_views import USAGE, dump, show_any, show_own

M = TypeVar("M", bound=BaseModel)

KERNELS = "kernels"
SLOW_TOPICS = ("me", "suggestion ", "usage ", "subscription")

_PAGE = 250  # Small enough that the manager soon gets back to scheduling.

_VERSIONS = {"compute_capability", "driver_version", "cuda_version"}
_AGENT = {
    **dict.fromkeys(["name", "status", "reason", "scaling_group", "capacity"], True),
    **dict.fromkeys(["down_cores", "down_devices"], True),
    "devices": {"__all__": {"id", "model", "outside", "fault", "architecture", *_VERSIONS}},
    "device_usage": {"__all__": USAGE},
}


class _CheckQuery(Choice):
    replacing: Id | None = None


class _KernelFacts(Protocol):
    session_id: str | None
    asleep: str | None
    choice: SpecChoice
    problem: str | None
    death: str | None
    last_exit: Exit | None
    last_slots: Slots


@runtime_checkable
class Provisioner(Protocol):
    """What the extension uses of `SlotsProvisioner`, whose package it may not import."""

    @property
    def state(self) -> _KernelFacts: ...
    def choose(self, choice: Choice, *, resized: bool) -> None: ...
    async def offer(self, choice: Choice) -> str | None: ...
    def wake(self) -> None: ...
    def forget_death(self) -> None: ...


def provisioners(kernels: MultiKernelManager) -> dict[str, Provisioner]:
    """Those of this server's scheduled kernels, by kernel id."""
    ids = kernels.list_kernel_ids()
    found = {id: getattr(kernels.get_kernel(id), "provisioner", None) for id in ids}
    return {id: one for id, one in found.items() if isinstance(one, Provisioner)}


def read_kernels(kernels: MultiKernelManager) -> dict[str, Any]:
    states = {id: provisioner.state for id, provisioner in provisioners(kernels).items()}
    return {
        id: {
            "session_id": state.session_id,
            "asleep": state.asleep,
            "choice": state.choice.model_dump(exclude={"image", "workers"}, exclude_defaults=True),
            "problem": state.problem,
            "death": state.death,
            "last_exit": state.last_exit and dump(state.last_exit),
            "last_slots": state.last_slots.to_json(),
        }
        for id, state in states.items()
    }


def read_topic(client: Client, topic: str, root: Path) -> Any:
    """Any topic that comes from the manager. It blocks."""
    match topic.split(" ", 1):
        case ["me"]:
            return dump(client.me())
        case ["sessions"]:
            return _read_own_sessions(client, root)
        case ["cluster"]:
            return _read_cluster(client)
        case ["check", text]:
            question = _parse(_CheckQuery, text).model_dump(exclude={"preset", "mounts", "preload"})
            return dump(client.check_presets(**question))
        case ["suggestion", path]:
            return dump(client.call("GET", "/suggestion", Suggestion, notebook=root / path))
        case ["usage", text]:
            return dump(client.usage(**dict(_parse(UsageQuery, text))))["rows"]
        case ["jobs"]:
            return read_jobs(client, root)
        case ["job", id]:
            return read_job(client, id, root)
        case ["members", text]:
            return read_members(client, _parse(MembersQuery, text), root)
        case ["news"]:
            return read_news(client, root)
        case ["subscription"]:
            return read_subscription(client)
    raise InvalidError(f"There is no topic {topic!r:.100}. Reload the page.")


def _read_own_sessions(client: Client, root: Path) -> list[dict[str, Any]]:
    """Those that have not ended, and then those that hold a snapshot."""
    me = client.me()
    live = client.sessions(finished=False, user=me.user, folded=me.arrays or None, limit=_PAGE)
    sessions = {session.id: show_own(session, root) for session in live}
    # In this order, one that falls asleep between the two readings is not missed.
    for session in client.sessions(asleep=True, user=me.user, limit=_PAGE) if me.sleep else ():
        sessions[session.id] = show_own(session, root)
    return list(sessions.values())


def _read_cluster(client: Client) -> dict[str, Any]:
    agents = [
        dump(agent, _AGENT) | {"cores": [core.id for core in agent.cores]}
        for agent in client.agents(limit=_PAGE)
    ]
    sessions = _fold_waiting_members(list(client.sessions(finished=False, limit=_PAGE)))
    return {"agents": agents, "sessions": list(map(show_any, sessions))}


def _fold_waiting_members(newest_first: list[Session]) -> Iterator[Session]:
    """An array stands for its members that wait, in the place of the first of them."""
    first = {one.array_id: one for one in newest_first if one.status is Status.PENDING}
    for session in newest_first:
        if session.array and session.array.waiting:
            wait = {"position", "reason", "third_person_reason"}
            member = first.get(session.id)
            yield session.model_copy(update=member.model_dump(include=wait)) if member else session
        elif not (session.array or (session.array_id and session.status is Status.PENDING)):
            yield session


def _parse(model: type[M], text: str) -> M:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise InvalidError(describe_problems(error, implied="slots")) from None
