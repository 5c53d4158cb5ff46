"""Having a kernel warmed for a request that is likely to come."""

from typing import TYPE_CHECKING

from ..core.messages import Expect
from ..core.requests import SessionRequest
from .admission import draft
from .callers import Caller
from .plans import job_of, likely_plan

if TYPE_CHECKING:
    from .manager import Manager


def expect(manager: "Manager", caller: Caller, request: SessionRequest) -> str | None:
    """The agent that was told: where it would start now. Nothing is queued, booked or stored."""
    if request.kind != "interactive" or request.kernels > 1:
        return None
    session, variables = draft(manager, caller, request)
    manager.schedule()
    agent = manager.scheduler.likely_agent(job_of(session), manager.clock.now)
    if agent is not None:
        manager.agents.send(agent, Expect(plan=likely_plan(session, variables)))
    return agent
