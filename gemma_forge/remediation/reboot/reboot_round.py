"""Reboot to activate the fixes that a run has kept, and remove any that does harm only then."""

import contextlib
from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.engine import reboot
from gemma_forge.engine.prober import Prober
from gemma_forge.protocol.link import ConnectionLostError
from gemma_forge.record import events
from gemma_forge.record.enums import Actor
from gemma_forge.record.store import Record
from gemma_forge.remediation.change import transaction
from gemma_forge.remediation.reboot import suspects
from gemma_forge.remediation.reboot.bisection import Bisection
from gemma_forge.remediation.reboot.rebooter import FailedBoot, Rebooter
from gemma_forge.remediation.reboot.suspects import Suspect
from gemma_forge.remediation.reboot.unit_search import UnitSearch
from gemma_forge.remediation.shielding import shielded
from gemma_forge.remediation.target import record_probes
from gemma_forge.remote.host import Host


async def reboot_round(host: Host, prober: Prober, record: Record) -> None:
    """Reboot with the round on trial, which is every fix that the run has kept since the last boot.

    This returns once the host works, without the fixes that it did not work with.
    """
    rebooter = Rebooter(host, prober, record)
    on_trial = await rebooter.round_on_host()
    known = suspects.on_host(on_trial, record.run.changes.values())
    changes = text.count(len(transaction.kept_numbers(on_trial, record.run_id)), "change")
    record.add(events.Rebooting(text=f"to activate {changes}"))
    try:
        needed_units: Sequence[str] = ()
        failure = await shielded(rebooter.reboot(on_trial))
        if not failure:
            search = UnitSearch(host, prober, record, rebooter.round_boot)
            needed_units, failure = await shielded(_mend_units(search, prober, rebooter))
        if failure:
            in_record = rebooter.run_fixes_in_record()
            removed = [one for one in known if one.fix in in_record]
            await Bisection(host, prober, record, rebooter, needed_units).search(removed, failure)
    finally:
        if rebooter.failures:
            with contextlib.suppress(ConnectionLostError):  # the next run will find out
                await shielded(_record_missing(known, rebooter, record))
    if broken := await prober.forgive_reboot():
        record.warn(f"{reboot.describe_broken_units(broken)} No fix of this run explains that.")
    await record_probes(await prober.check_essentials(), prober, record)


async def _mend_units(
    search: UnitSearch, prober: Prober, rebooter: Rebooter
) -> tuple[Sequence[str], FailedBoot | None]:
    """Cure the units that the reboot has broken. Return those that need a bisection, and why.

    A unit that ran when the run began is worth more reboots. So if one cannot be cured, the host is
    rebooted again with that unit counting like the app.
    """
    needed = [unit for unit in await search.cure_all() if prober.ran_at_start(unit)]
    on_trial = await rebooter.round_on_host() if needed else []
    if not on_trial:
        return (), None
    return needed, await rebooter.reboot(on_trial, needed)


async def _record_missing(known: Sequence[Suspect], rebooter: Rebooter, record: Record) -> None:
    """Record the fixes that the bisection has not brought back, as it gave up or was stopped."""
    fault = str(rebooter.failures[-1])
    on_host = [fix for kept in await rebooter.round_on_host() for fix in kept.label.fixes]
    in_record = rebooter.run_fixes_in_record()
    missing = [one.fix for one in known if one.fix in in_record and one.fix not in on_host]
    whole = {fix.change for fix in missing} - {fix.change for fix in on_host}
    transaction.fail_reboot(record, whole, fault, rebooter.left_in_place, restored=True)
    transaction.lose(record, [fix for fix in missing if fix.change not in whole], fault)
    if whole:
        said = f"Reverted after the reboot: {text.count(len(whole), 'change')}."
        record.add(events.ChangeReverted(actor=Actor.INTERLOCK, text=said, changes=sorted(whole)))
