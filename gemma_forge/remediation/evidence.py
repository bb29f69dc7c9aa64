"""Ask the scanner about a change, without the cost of a full scan."""

import re

from gemma_forge import text
from gemma_forge.remediation.change import Change
from gemma_forge.remediation.ledger import Ledger
from gemma_forge.remediation.standing import Standing
from gemma_forge.scap.content import Rule
from gemma_forge.scap.results import Result, ScanError
from gemma_forge.scap.scanner import Scanner
from gemma_forge.target.channel import HelperError
from gemma_forge.target.replies import Differences

_PATH = re.compile(r"/(?:etc|usr|var|boot|root|home|opt)/[\w./-]*\w")


async def measure(change: Change, ledger: Ledger, scanner: Scanner) -> None:
    """Fills in what changed on the host and what the scanner says about it."""
    try:
        change.differences = await scanner.host.differences()
        change.diffs = await scanner.host.diffs(change.differences.files)
        if tampered := [path for path in change.differences.files if scanner.depends_on(path)]:
            change.fault = f"it altered the scanner or its content ({tampered[0]})"
            return
        change.results = await scanner.scan(_affected(change, change.differences, ledger))
    except (HelperError, ScanError) as error:
        change.differences = change.differences or Differences()
        change.results = {}
        change.fault = f"the host can no longer be checked ({error.cause})"
        return
    if waived := [r for r in change.results if _ends_waiver(ledger[r], change)]:
        change.fault = f"it also changes {text.some(waived, 3)}, which a waiver holds as it is"
        change.first_harm = change.first_harm or _only_fix_near(ledger[waived[0]].rule, change)
        return
    change.regressed = tuple(
        rule_id
        for rule_id, result in change.results.items()
        if result is Result.FAIL and ledger[rule_id].result is Result.PASS
    )
    undoers = [c for rule_id in change.applied if (c := ledger[rule_id].undone_by)]
    change.conflicts = tuple(r for r in change.regressed if any(r in c.applied for c in undoers))
    change.pending_reboot = tuple(
        [r for r in change.applied if await _waits_for_reboot(change, ledger[r].rule, scanner)]
    )


def _ends_waiver(standing: Standing, change: Change) -> bool:
    results = (standing.result, change.results[standing.rule.id])
    return bool(standing.waiver) and results == (Result.FAIL, Result.PASS)


def _only_fix_near(rule: Rule, change: Change) -> str | None:
    """In a batch, the one fix that wrote a file of this rule's, if there is just one."""
    own = set(_PATH.findall(f"{rule.description} {rule.vendor_fix}"))
    near = [r for r in change.applied if (run := change.runs.get(r)) and own & set(run.touched)]
    return near[0] if len(near) == 1 < len(change.applied) else None


async def _waits_for_reboot(change: Change, rule: Rule, scanner: Scanner) -> bool:
    """The content's flag is only a hint, so the fix must also show that it has worked."""
    run = change.run_for(rule.id)
    still_fails = rule.fix_needs_reboot and change.results.get(rule.id) is Result.FAIL
    if not (still_fails and run and run.status == 0 and run.touched):
        return False
    # Nobody has tested a model's script, so the scanner must at least accept the files it wrote.
    if change.script or rule.id in change.proved:
        return await scanner.fails_on_live_state_only(rule)
    return not run.complained


def _affected(change: Change, differences: Differences, ledger: Ledger) -> list[Rule]:
    """The selection, its neighbours, and rules whose text or kept fix touches what changed."""
    groups = {ledger[rule_id].rule.group for rule_id in change.rule_ids}
    names = [
        *differences.installed,
        *differences.removed,
        *(unit.rpartition(".")[0] for unit in (*differences.started, *differences.stopped)),
        *(key.replace(".", "_") for key in differences.sysctls),
    ]
    files = "\n" + "\n".join(differences.files)
    changed = set(differences.files)

    def is_near(standing: Standing) -> bool:
        rule = standing.rule
        return (
            (rule.group in groups and standing.result is not Result.PASS)
            or bool(standing.waiver)
            or (bool(differences.installed) and standing.result is Result.NOT_APPLICABLE)
            or not changed.isdisjoint(standing.touched)
            or any(name in rule.id for name in names)
            or any(f"\n{path}" in files for path in _PATH.findall(rule.description))
        )

    return [
        standing.rule
        for rule_id, standing in ledger.standings.items()
        if rule_id in change.rule_ids
        or (is_near(standing) and not ledger.order.is_slow_to_check(rule_id))
    ]
