"""The loop of `--no-model`: the agents' operations, driven by a fixed policy.

It is also the baseline that the agents must beat.
"""

import contextlib
from collections.abc import AsyncIterator

from gemma_forge.engine.evidence import regressions_outweigh
from gemma_forge.errors import RefusalError
from gemma_forge.harness.driver import Driven
from gemma_forge.protocol.wording import some
from gemma_forge.record.change import Change
from gemma_forge.record.enums import Actor
from gemma_forge.record.outcome import known_cause, last_failure
from gemma_forge.remediation.applying import DeclinedError
from gemma_forge.remediation.operations import Operations
from gemma_forge.remediation.phases import AwaitingAccount, Open
from gemma_forge.remediation.planning import offers


@contextlib.asynccontextmanager
async def driver(operations: Operations) -> AsyncIterator[Driven]:
    """Drive a run by the fixed policy, with no model."""
    yield {}, run_policy(operations)


async def run_policy(operations: Operations) -> None:
    """Take the first offer again and again: apply its ready fixes, or defer it if it has none."""
    worklist = operations.worklist
    while not operations.finished:
        offer = next(iter(offers.on_offer(worklist)), None)
        if offer is None:
            await _finish(operations)
        elif offer.needs_script:
            rule = worklist[offer.rule_ids[0]].state
            reason = known_cause(rule) or last_failure(rule)
            operations.defer(Actor.POLICY, offer.name, reason or "has no vendor fix")
        else:
            fixes = filter(None, (worklist[rule_id].ready_fix for rule_id in offer.rule_ids))
            kinds = " and ".join(dict.fromkeys(fix.source.plural for fix in fixes))
            operations.select(Actor.POLICY, [offer.name], f"apply the {kinds}")
            with contextlib.suppress(DeclinedError):
                await operations.apply_vendor_fix(Actor.POLICY)
            if isinstance(operations.phase, Open):
                await _judge(operations, operations.report(Actor.POLICY))
            elif isinstance(operations.phase, AwaitingAccount):  # only an Auditor could give one
                await operations.revert(Actor.POLICY, "It broke the host.")


async def _finish(operations: Operations) -> None:
    """Finish the run, unless the last scan or the reboot brings new work."""
    try:
        await operations.finish(Actor.POLICY, "Every vendor fix has been tried.")
    except RefusalError:
        if not offers.on_offer(operations.worklist):
            raise


async def _judge(operations: Operations, change: Change) -> None:
    """Keep the change if that is allowed, unless it makes as many rules fail as it fixes."""
    evidence, mended_later = change.evidence, operations.worklist.mended_later(change)
    if evidence.conflicts or regressions_outweigh(
        change.effective, evidence.regressed, mended_later
    ):
        await operations.revert(Actor.POLICY, f"It made {some(evidence.regressed, 4)} fail.")
        return
    try:
        reason = "the scanner accepts the fix and the host works"
        await operations.keep(Actor.POLICY, reason, is_just_checked=True)
    except RefusalError as refusal:
        if operations.change_to_judge:
            await operations.revert(Actor.POLICY, str(refusal))
