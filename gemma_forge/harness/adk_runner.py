"""Run an ADK agent to its end, in a session that lives only in memory."""

import contextlib
from collections.abc import Callable, Coroutine

from google.adk.agents import BaseAgent, RunConfig
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session

from gemma_forge.harness.context import said_by_user

RUN_CONFIG = RunConfig(max_llm_calls=100_000)  # turns.py has the limits that matter

RunAgent = Callable[[BaseAgent], Coroutine[object, object, None]]  # such as `run_to_end`


class _Unstored(InMemorySessionService):
    """A session service that keeps only the present agent's events. The record has them all."""

    async def append_event(self, session: Session, event: Event) -> Event:
        if session.events and session.events[-1].author != event.author:
            session.events.clear()
        return await BaseSessionService.append_event(self, session, event)


async def run_to_end(agent: BaseAgent) -> None:
    runner = Runner(agent=agent, app_name="gemma_forge", session_service=_Unstored())
    session = await runner.session_service.create_session(app_name="gemma_forge", user_id="forge")
    events = runner.run_async(
        user_id=session.user_id,
        session_id=session.id,
        new_message=said_by_user("Harden the host."),
        run_config=RUN_CONFIG,
    )
    async with contextlib.aclosing(events):
        async for _ in events:
            pass  # the tools and callbacks have already recorded each one
