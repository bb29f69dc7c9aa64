"""Block a rule that could lock gemma-forge's own account out, until another way in is proved."""

from collections.abc import Callable

from gemma_forge.errors import ForgeError
from gemma_forge.protocol.conventions import DAYS_AHEAD, MAXIMUM_AGE
from gemma_forge.protocol.messages.probing import ReadPasswordAge
from gemma_forge.protocol.messages.session import TryPassword
from gemma_forge.record import events
from gemma_forge.remediation.planning.order import Proof
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host
from gemma_forge.scap.content.rules import Rule


async def try_password(host: Host, warn: Callable[[str], None]) -> None:
    """Test the account's sudo password, and warn if it fails.

    This is done before any fix, while a NOPASSWD rule is still there to fall back on.
    """
    try:
        await check_password(host)
    except ForgeError as error:
        warn(str(error))


async def check_password(host: Host) -> None:
    """Try the account's sudo password once, if it has one, and raise if it is refused."""
    if host.account.password_has_worked:
        return
    async with await host.account.log_in() as connection:
        await host.account.try_password(connection)
    await host.account.offer_password(lambda password: host.ask(TryPassword(password)))


async def unproved(worklist: Worklist, host: Host) -> events.ObstaclesFound:
    """Block the selected rules whose proof of another way in is missing."""
    blocked = {}
    for entry in worklist.order.access:
        for task in (task for task in worklist.selected() if entry.names(task.rule.id)):
            if not await _is_proved(entry.proof, task.rule, host):
                blocked[task.rule.id] = entry.reason
    return events.ObstaclesFound(blocked=blocked)


async def _is_proved(proof: Proof, rule: Rule, host: Host) -> bool:
    if proof is Proof.SUDO_PASSWORD:
        return host.account.is_root or host.account.password_has_worked
    if proof is Proof.NOT_ROOT:
        return not host.account.is_root
    age, limit = await host.ask(ReadPasswordAge()), rule.values.get(MAXIMUM_AGE, "")
    return age is None or not limit.isdigit() or age + DAYS_AHEAD < int(limit)
