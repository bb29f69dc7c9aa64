"""A rule that could lock the automation account out is refused until another way in is proved."""

from collections.abc import Callable

from gemma_forge.errors import ForgeError
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.order import Proof
from gemma_forge.scap.content import Rule
from gemma_forge.target.helper.next_login import DAYS_AHEAD
from gemma_forge.target.host import Host

_MAXIMUM_AGE = "var_accounts_maximum_age_login_defs"


async def try_password(host: Host, say: Callable[[str], None]) -> None:
    """While NOPASSWD is still there to fall back on."""
    if host.account.password_has_worked:
        return
    try:
        async with await host.account.log_in() as connection:
            await host.account.try_password(connection)
    except ForgeError as error:
        say(f"Warning: {error}")


async def block_unproved(ledger: Ledger, host: Host) -> None:
    for entry in ledger.order.access:
        for rule_id in filter(entry.names, ledger.standings):
            if not await _is_proved(entry.proof, ledger[rule_id].rule, host):
                ledger[rule_id].blocked = entry.reason


async def _is_proved(proof: Proof, rule: Rule, host: Host) -> bool:
    if proof is Proof.SUDO_PASSWORD:
        return host.account.is_root or host.account.password_has_worked
    if proof is Proof.NOT_ROOT:
        return not host.account.is_root
    age, limit = await host.password_age(), rule.values.get(_MAXIMUM_AGE, "")
    return age is None or not limit.isdigit() or age + DAYS_AHEAD < int(limit)
