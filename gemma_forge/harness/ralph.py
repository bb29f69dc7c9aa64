"""The Ralph loop: try, fail, reason about the failure, try again.

        +--> Architect ---------> Worker ----------> Auditor ---+
        |    selects rules,       applies a fix,     keeps or   |
        |    or ends the run      or gives up        reverts it |
        +-------------------------------------------------------+

One round of the `LoopAgent` is one change. The Auditor passes if the Worker has made none.
"""

import warnings
from functools import partial

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent

from gemma_forge.harness.adk_runner import RunAgent, run_to_end
from gemma_forge.harness.agents import RoleSetup, agent
from gemma_forge.harness.tools import architect, auditor, declarations, worker
from gemma_forge.harness.turns import Turns
from gemma_forge.remediation.concurrency import watched
from gemma_forge.remediation.operations import Operations
from gemma_forge.settings import Role


def ralph_loop(operations: Operations, setup: RoleSetup, turns: Turns) -> LoopAgent:
    """Build the three agents, each with its own tools, and the loop around them."""
    wording, workers_cue = turns.wording, partial(turns.next_call, Role.WORKER)
    tools = {
        Role.ARCHITECT: architect.tools(operations, wording[Role.ARCHITECT]),
        Role.WORKER: worker.tools(operations, wording[Role.WORKER], workers_cue),
        Role.AUDITOR: auditor.tools(operations, wording[Role.AUDITOR]),
    }
    return _loop(*(agent(role, own, setup, turns) for role, own in tools.items()))


def outline() -> LoopAgent:
    """Build the loop without a run, to show its shape. It must not be run."""
    return _loop(*(LlmAgent(name=r.value, tools=[*declarations.functions_of(r)]) for r in Role))


def _loop(*agents: BaseAgent) -> LoopAgent:
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "LoopAgent is deprecated"
        )  # docs/internals/adr/0001-loop-agent.md
        return LoopAgent(name="ralph_loop", sub_agents=[*agents])


async def run_agents(operations: Operations, setup: RoleSetup, run: RunAgent = run_to_end) -> None:
    """Run the loop to its end. While a model thinks about an open change, watch the app."""
    turns = Turns(operations, setup.wording)
    loop = ralph_loop(operations, setup, turns)
    await watched(run(loop), operations.watch(turns.tool_lock))
