"""The Architect's tools."""

from gemma_forge import text
from gemma_forge.harness.briefing import architect
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.protocol.wording import some
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.operations import Operations


def tools(operations: Operations, wording: Wording) -> list[ToolFunction]:
    """Return the Architect's tools."""

    async def run_stig_scan() -> str:
        """Count the findings and list the rules that are ready next."""
        return architect.scan_summary(operations, wording)

    async def defer_rule(rule_id: str, reason: str) -> str:
        """Give a rule up for this run."""
        deferred = operations.defer(Actor.ARCHITECT, rule_id, reason)
        return f"Deferred {some(deferred, 3)}.\n{architect.scan_summary(operations, wording)}"

    async def finish(summary: str) -> str:
        """End the run."""
        await operations.finish(Actor.ARCHITECT, summary)
        return "The run is finished."

    async def select_rules(rule_ids: list[str], plan: str) -> str:
        """Hand rules to the Worker: names from the scan, rule ids or globs."""
        assignment = operations.select(Actor.ARCHITECT, rule_ids, plan)
        return f"Selected {text.count(len(assignment.rule_ids), 'rule')}."

    # The last two come last because their schemas can change during a run, and a server can
    # reuse its cache of the prompt only up to the first difference.
    return [run_stig_scan, finish, defer_rule, select_rules]
