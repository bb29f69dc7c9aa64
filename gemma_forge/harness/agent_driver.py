"""Set the agents up for a run: their servers, their models and their instructions."""

import contextlib
from collections.abc import AsyncIterator

from gemma_forge.harness import role_models
from gemma_forge.harness.adk_runner import RunAgent, run_to_end
from gemma_forge.harness.agents import RoleSetup
from gemma_forge.harness.context import fitting_instructions
from gemma_forge.harness.driver import Driven, Driver
from gemma_forge.harness.ralph import run_agents
from gemma_forge.record.events import InstructionsLoaded
from gemma_forge.record.store import Record
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Settings


async def driver(settings: Settings, record: Record, run: RunAgent = run_to_end) -> Driver:
    """Check the servers and the instructions, and return the driver that runs the agents.

    A server that the user named is asked now. An embedded one starts only if there is work.
    """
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
            yield names, run_agents(operations, RoleSetup(models, instructions), run)

    return drive
