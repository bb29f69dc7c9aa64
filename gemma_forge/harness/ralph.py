"""The Ralph loop: try, fail, reason about the failure, try again."""

import contextlib
import warnings
from collections.abc import AsyncIterator
from functools import partial

from google.adk.agents import LoopAgent, RunConfig
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session

from gemma_forge.harness import role_models
from gemma_forge.harness.agents import RoleSetup, agent
from gemma_forge.harness.context import fitting_instructions, said_by_user
from gemma_forge.harness.driver import Driven, Driver
from gemma_forge.harness.tools import architect, auditor, worker
from gemma_forge.harness.turns import Turns
from gemma_forge.record.events import InstructionsLoaded
from gemma_forge.record.store import Record
from gemma_forge.remediation.concurrency import watched
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role, Settings


def ralph_loop(turns: Turns, setup: RoleSetup) -> LoopAgent:
    worker_tools = partial(worker.tools, next_call=partial(turns.next_call, Role.WORKER))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LoopAgent is deprecated")  # docs/adr/0001-loop-agent.md
        return LoopAgent(
            name="ralph_loop",
            sub_agents=[
                agent(Role.ARCHITECT, setup, architect.tools, turns),
                agent(Role.WORKER, setup, worker_tools, turns),
                agent(Role.AUDITOR, setup, auditor.tools, turns),
            ],
        )


class _Unstored(InMemorySessionService):
    """The record has every event, so ADK need not keep a second copy."""

    async def append_event(self, session: Session, event: Event) -> Event:
        return await BaseSessionService.append_event(self, session, event)


async def run_agents(operations: Operations, setup: RoleSetup) -> None:
    """Run the loop. While a model thinks about an open change, the app is watched."""
    turns = Turns(operations)
    await watched(_run(ralph_loop(turns, setup)), operations.watch(turns.tool_lock))


async def _run(loop: LoopAgent) -> None:
    runner = Runner(agent=loop, app_name="gemma_forge", session_service=_Unstored())
    session = await runner.session_service.create_session(app_name="gemma_forge", user_id="forge")
    events = runner.run_async(
        user_id=session.user_id,
        session_id=session.id,
        new_message=said_by_user("Harden the host."),
        run_config=RunConfig(max_llm_calls=100_000),  # turns.py has the limits that matter
    )
    async with contextlib.aclosing(events):
        async for _ in events:
            pass  # the tools and callbacks have already recorded each one


async def driver(settings: Settings, record: Record) -> Driver:
    """Named servers are asked now. An embedded one starts only if there is work."""
    say, warn = record.note, record.warn
    servers = await role_models.check_servers(settings, say)
    instructions = await fitting_instructions(settings.instructions_dir, settings, servers, warn)

    @contextlib.asynccontextmanager
    async def drive(operations: Operations) -> AsyncIterator[Driven]:
        record.add(
            InstructionsLoaded(roles={role.value: own for role, own in instructions.items()})
        )
        async with role_models.serving(servers, settings, say, warn) as models:
            names = {role: model.llm.model for role, model in models.items()}
            yield names, run_agents(operations, RoleSetup(models, instructions))

    return drive
