"""The Auditor's tools."""

from gemma_forge.harness.briefing import auditor
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.operations import Operations


def tools(operations: Operations, wording: Wording) -> list[ToolFunction]:
    """Return the Auditor's tools."""

    async def check_health() -> str:
        """Probe the host and scan the selected rules."""
        return auditor.health_report(await operations.check(Actor.AUDITOR), operations, wording)

    async def keep_fix(reason: str) -> str:
        """Keep the change."""
        await operations.keep(Actor.AUDITOR, reason)
        return "The change is kept."

    async def revert_last_fix(reason: str) -> str:
        """Undo the change."""
        change = await operations.revert(Actor.AUDITOR, reason)
        return f"The host is restored, and {change.verdict.health_after}."

    return [check_health, keep_fix, revert_last_fix]
