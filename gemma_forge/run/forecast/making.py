"""Make a plan's forecast from the host, and from the twin if there was one."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gemma_forge import text
from gemma_forge.protocol.messages.boot import WhyNoBootGuard
from gemma_forge.protocol.workloads import Workload
from gemma_forge.record.state import HostState
from gemma_forge.remediation.planning.plan import PlannedRule
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host
from gemma_forge.run.forecast import activation, changes
from gemma_forge.run.forecast.model import Activation, Forecast
from gemma_forge.run.forecast.preview import Preview
from gemma_forge.run.forecast.risks import RiskFinder


async def forecast(
    steps: Sequence[PlannedRule],
    worklist: Worklist,
    host: Host,
    state: HostState,
    *,
    rehearsed: Collection[str] = (),
    workloads: Sequence[Workload] = (),
    broken: Sequence[Workload] = (),
    preview: Preview | None = None,
) -> Forecast:
    """Forecast the steps. `rehearsed` are the rules that their fixes have closed on the twin."""
    preview = preview or Preview()
    ready = [step for step in steps if step.script]
    unproven = {step.rule for step in ready if step.rule not in rehearsed}
    refused = {rule_id for one in preview.effects.values() for rule_id in one.refused}
    not_needed = {rule_id for one in preview.effects.values() for rule_id in one.not_needed}
    closing = [step for step in ready if step.rule not in refused]
    kept = [step for step in closing if step.rule not in not_needed]
    waiting = await activation.waiting(kept, worklist, host, preview, unproven)
    is_flagged = any(worklist[step.rule].rule.fix_needs_reboot for step in kept)
    reboots = bool(waiting) or is_flagged
    risks = RiskFinder(worklist, host, unproven, workloads, state.site.fix_anyway)
    return Forecast(
        changes=changes.described(ready, worklist, preview, unproven),
        waiting=waiting,
        broken=list(dict.fromkeys(text.printable(one.name) for one in broken)),
        reboots_if_allowed=reboots,
        why_no_boot_guard=await host.ask(WhyNoBootGuard()) if reboots else None,
        risks=await risks.of(closing),
    )


def with_reboots(steps: Sequence[PlannedRule], made: Forecast) -> list[PlannedRule]:
    """Mark the steps that a run would leave as `pending_reboot`, in place of the content's hint."""
    pending = {one.rule for one in made.waiting if one.needs is not Activation.UNKNOWN}
    return [replace(step, needs_reboot=step.rule in pending) for step in steps]
