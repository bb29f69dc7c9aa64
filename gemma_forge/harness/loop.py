"""`--no-model`: the agents' operations under fixed policy. The baseline that they must beat."""

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.record.events import Actor
from gemma_forge.remediation import menu
from gemma_forge.remediation.change import Change
from gemma_forge.remediation.operations import Operations


async def run_policy(operations: Operations) -> None:
    ledger = operations.ledger
    while offers := menu.offers(ledger) or await _look_again(operations):
        offer = offers[0]
        if offer.needs_script:
            reason = ledger[offer.name].last_failure() or ledger.order.why_a_person(offer.name)
            operations.defer(Actor.POLICY, offer.name, reason or "has no vendor fix")
            continue
        operations.select(Actor.POLICY, [offer.name], "apply the vendor fixes")
        await operations.apply_vendor_fix(Actor.POLICY)
        await _judge(operations, await operations.check(Actor.POLICY))
    await operations.finish(Actor.POLICY, "Every vendor fix has been tried.")


async def _look_again(operations: Operations) -> list[menu.Offer]:
    await operations.full_scan()
    return menu.offers(operations.ledger)


async def _judge(operations: Operations, change: Change) -> None:
    if len(change.regressed) >= max(len(change.effective), 1):
        await operations.revert(Actor.POLICY, f"It made {text.some(change.regressed, 4)} fail.")
        return
    try:
        await operations.keep(Actor.POLICY, "the scanner accepts the fix and the host works")
    except RefusalError as refusal:
        await operations.revert(Actor.POLICY, str(refusal))
