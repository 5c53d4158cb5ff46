"""Having a kernel warmed for a request that is likely to come, and sending the request there."""

from decimal import Decimal

from ..core.messages import Expect
from ..core.slots import GPU_SLOTS, UNLIMITED
from ..scheduler import Level, Scheduler
from ..store.sessions import SessionRow
from .agent_registry import AgentRegistry
from .clock import Clock
from .plans import job_of, likely_plan


class Prewarm:
    """Asks agents for warm kernels, and remembers where each user's is likely to be.

    Guesses where each user's spare is. A wrong or forgotten guess costs one cold start.
    """

    def __init__(self, clock: Clock, scheduler: Scheduler, agents: AgentRegistry) -> None:
        self._clock = clock
        self._scheduler = scheduler
        self._agents = agents
        self._agent_of: dict[str, str] = {}

    def expect(self, session: SessionRow, variables: dict[str, str]) -> str | None:
        """Have the agent where a drafted session would start warm a kernel. Return its name."""
        job = job_of(session, prefers=self.warm_agent(session))
        if agent := self._scheduler.likely_agent(job, self._clock.now):
            self._agents.send(
                agent, Expect(plan=likely_plan(session, variables, self.quota_left(session)))
            )
            self.note(session, agent)
        return agent

    def note(self, session: SessionRow, agent: str) -> None:
        """Remember the agent, which makes a spare like each kernel that it starts or is told of."""
        if _may_be_warm(session):
            self._agent_of[session.user] = agent

    def quota_left(self, session: SessionRow) -> dict[str, Decimal]:
        """The room that the quotas of a session's owner leave for spares."""
        owners: dict[Level, str | None] = {
            "user": session.user,
            "group": session.group,
            "domain": session.domain,
        }
        least: dict[str, Decimal] = {}
        for level, name in owners.items():
            for slot, left in self._scheduler.remaining(level, name).items() if name else ():
                if left < least.get(slot, UNLIMITED):
                    least[slot] = left
        return least

    def warm_agent(self, session: SessionRow) -> str | None:
        return self._agent_of.get(session.user) if _may_be_warm(session) else None


def _may_be_warm(session: SessionRow) -> bool:
    spec = session.spec
    return session.kind == "interactive" and spec.kernels == 1 and GPU_SLOTS.isdisjoint(spec.slots)
