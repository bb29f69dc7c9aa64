"""Set the agents up for a run: their servers, their models and their instructions."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gemma_forge.harness import role_instructions, role_models
from gemma_forge.harness.adk_runner import RunAgent, run_to_end
from gemma_forge.harness.agents import RoleSetup
from gemma_forge.harness.briefing.templates import Templates
from gemma_forge.harness.context import fitting_instructions
from gemma_forge.harness.driver import Driven, Driver
from gemma_forge.harness.ralph import run_agents
from gemma_forge.harness.role_instructions import InstructionSet
from gemma_forge.harness.role_models import Servers
from gemma_forge.record.events import InstructionsLoaded
from gemma_forge.record.store import Record
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role, Settings


@dataclass(frozen=True)
class _Team:
    """The three agents' servers and instructions. They are checked, and no server is started."""

    settings: Settings
    servers: Servers
    instructions: InstructionSet
    templates: Templates

    @classmethod
    async def checked(cls, settings: Settings, record: Record) -> "_Team":
        folder = settings.instructions_dir
        servers = await role_models.check_servers(settings, record.note)
        instructions = await fitting_instructions(folder, settings, servers, record.warn)
        return cls(settings, servers, instructions, role_instructions.own_templates(folder))

    @contextlib.asynccontextmanager
    async def serving(self, record: Record) -> AsyncIterator[RoleSetup]:
        say, warn = record.note, record.warn
        async with role_models.serving(self.servers, self.settings, say, warn) as models:
            yield RoleSetup(models, self.instructions, self.templates, self.settings.guidance)


async def driver(settings: Settings, record: Record, run: RunAgent = run_to_end) -> Driver:
    """Check the servers and the instructions, and return the driver that runs the agents.

    A server that the user named is asked now. An embedded one starts only if there is work.
    """
    usual = await _Team.checked(settings, record)
    escalated = settings.escalated()
    larger = await _Team.checked(escalated, record) if escalated else None

    @contextlib.asynccontextmanager
    async def drive(operations: Operations) -> AsyncIterator[Driven]:
        worklist = operations.worklist
        resumes_escalation = any(worklist[r].was_escalated for r in worklist.open_rules())
        team = larger if larger and resumes_escalation else usual
        record.add(InstructionsLoaded(roles={r.value: one for r, one in team.instructions.items()}))
        async with contextlib.AsyncExitStack() as servers:
            setup = await servers.enter_async_context(team.serving(record))

            async def work() -> None:
                await run_agents(operations, setup, run)
                if larger and operations.finished:
                    await servers.aclose()  # two embedded models may not fit into memory
                    await _escalate(operations, larger, run)

            yield {role: one.llm.model for role, one in setup.models.items()}, work()

    return drive


async def _escalate(operations: Operations, larger: _Team, run: RunAgent) -> None:
    """Run the loop again with the larger model, on the rules that the usual one gave up."""
    if given_up := operations.worklist.for_a_larger_model():
        async with larger.serving(operations.record) as setup:
            operations.escalate(given_up, setup.models[Role.WORKER].llm.model)
            await run_agents(operations, setup, run)
