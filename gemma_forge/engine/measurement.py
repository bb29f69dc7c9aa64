"""Measure an open change: what it did, and what that means for the rules.

`measure` is the whole procedure. It refuses a change that touched the scanner, scans the rules near
the change, asks the rules' programs whether the settings are in force, and compares the results
with those from before the change.
"""

from __future__ import annotations

from collections.abc import Awaitable, Collection, Mapping
from dataclasses import replace

from gemma_forge.engine import counting, near_rules
from gemma_forge.engine.evidence import Evidence, Measurement
from gemma_forge.engine.inputs import (
    KnownRule,
    RuleScanner,
    ScanFailedError,
    TrialHost,
    TrialInputs,
)
from gemma_forge.protocol.link import HelperError, Link
from gemma_forge.protocol.messages.changes import Differences, ReadChangedFiles
from gemma_forge.protocol.messages.inspection import (
    CheckEnforcement,
    Enforcement,
    PendingReload,
    SettingStatus,
)
from gemma_forge.protocol.messages.offenders import Offender, are_all_excepted, excepted_among
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec


async def measure(
    host: TrialHost,
    inputs: TrialInputs,
    evidence: Evidence,
    differences: Awaitable[Differences],
    still_valid: Results,
) -> Measurement:
    """Measure the fixes that `evidence` has as applied.

    `differences` has been asked for already, because the trial needs it too. The `still_valid`
    results come from an earlier measurement of this change, and are not scanned again.
    """
    found, rules = Measurement(), inputs.rules
    inspected = near_rules.of_benchmark(evidence.applied, rules)
    try:
        found = replace(found, differences=await differences)
        files = found.differences.files
        found = replace(found, changed_files=await host.link.ask(ReadChangedFiles(files)))
        for path in files:
            if _is_part_of(host.scanner, path):
                return replace(found, altered_scanner_file=path)
        # A script that the host has refused to run has changed nothing, and so has done no harm.
        if found.differences != Differences() and (ended := _use_ended_by_worker(evidence)):
            return replace(found, ended_use=ended)
        wanted = [*near_rules.to_scan(evidence.rule_ids, found.differences, rules), *inspected]
        fresh = await host.scanner.scan([r for r in wanted if r not in still_valid])
        readings = await _read_enforcement_after(host.link, inputs, evidence)
        listed = [r for r in fresh if rules[r].exceptions]
        offenders = await host.scanner.offenders(listed) if listed else {}
    except HelperError as error:
        return replace(found, error=error.cause)
    except ScanFailedError as error:
        return replace(found, error=str(error))

    scanned: Results = {**_with_changed_enforcement(readings, rules), **still_valid, **fresh}
    scanned = _without_agreeing_benchmark(scanned, readings, inspected, rules)
    enforcement = counting.of_passing(scanned, readings)
    results = counting.overlaid(scanned, enforcement)
    passing = tuple(r for r in evidence.applied if results.get(r) is Result.PASS)
    excepted = tuple(
        r for r in evidence.applied if are_all_excepted(offenders.get(r), rules[r].exceptions)
    )
    found = replace(found, results=results, enforcement=enforcement, passing=passing)
    found = replace(found, offenders=offenders, excepted=excepted)

    now_passing = _moved(rules, results, Result.FAIL, Result.PASS)
    held = [r for r in now_passing if rules[r].is_held]
    held += [r for r, now in offenders.items() if _has_lost_an_exception(rules[r], now)]
    if waived := tuple(dict.fromkeys(held)):
        waived_files = rules[waived[0]].info.files
        blamed = evidence.only_writer(lambda path: path in waived_files)
        return replace(found, ended_waivers=waived, blamed=blamed)

    waiting = [
        rule_id
        for rule_id in evidence.applied
        if scanned.get(rule_id) is Result.FAIL
        and rule_id not in excepted
        and await _waits_for_reboot(rules[rule_id], evidence, host.scanner)
    ]
    waiting += [r for r in evidence.applied if r in enforcement and r not in passing]
    overridden = {
        r: readings[r]
        for r in waiting
        if r in readings and readings[r].force is SettingStatus.OVERRIDDEN
    }
    regressed = _moved(rules, results, Result.PASS, Result.FAIL)
    earlier_breakers = {other for r in evidence.applied for other in rules[r].undone_by}
    return replace(
        found,
        pending_reboot=tuple(r for r in waiting if r not in overridden),
        overridden=overridden,
        regressed=regressed,
        broken_checks=tuple(
            rule_id
            for rule_id, result in results.items()
            if result.is_check_error and rules[rule_id].result in (Result.PASS, Result.FAIL)
        ),
        conflicts=tuple(r for r in regressed if r in earlier_breakers),
    )


async def read_enforcement(
    link: Link, specs: Mapping[str, RuleSpec], unloaded: Collection[PendingReload]
) -> Mapping[str, Enforcement]:
    """Ask by rule whether its program uses its setting. A rule that no reader knows is left out."""
    expected = {rule_id: spec.wanted for rule_id, spec in specs.items() if spec.wanted}
    return await link.ask(CheckEnforcement(expected, tuple(unloaded)))


def _has_lost_an_exception(rule: KnownRule, now: Collection[Offender]) -> bool:
    """Tell whether the change has altered an offender that a waiver excepts."""
    return any(one not in now for one in excepted_among(rule.offenders, rule.exceptions))


def _use_ended_by_worker(evidence: Evidence) -> str | None:
    """Describe a use that the Worker's script has ended, so that it is restored at once.

    A ready fix needs no such hurry: the trial drops it from its batch, and the usual ones are known
    beforehand.
    """
    rule_ids = (r for fix in evidence.fixes if not fix.is_ready for r in fix.rule_ids)
    outcomes = (evidence.outcomes[r] for r in rule_ids if r in evidence.outcomes)
    return next((e.text for outcome in outcomes for e in outcome.forbidden if e.ends_use), None)


def _is_part_of(scanner: RuleScanner, path: str) -> bool:
    """Tell whether a change to this file could change the scanner's answers by itself."""
    name = path.rpartition("/")[2]
    return path in scanner.content_files or name == "oscap" or name.startswith("libopenscap")


async def _read_enforcement_after(
    link: Link, inputs: TrialInputs, evidence: Evidence
) -> dict[str, Enforcement]:
    """Tell for all rules whether their settings are in force, and are what the site wants."""
    specs = {rule_id: rule.info.spec for rule_id, rule in inputs.rules.items()}
    own = [one for done in evidence.applied_outcomes.values() for one in done.result.unloaded]
    readings = await read_enforcement(link, specs, [*inputs.unloaded, *own])
    applied = evidence.applied
    earlier_scripts = {r: rule.kept_script for r, rule in inputs.rules.items() if r not in applied}
    return {**readings, **counting.by_site(specs, earlier_scripts)}


def _with_changed_enforcement(
    readings: Mapping[str, Enforcement], rules: Mapping[str, KnownRule]
) -> Results:
    """Return PASS for the rules that the scanner last passed and whose enforcement has changed.

    So such a rule counts as regressed or as fixed, even if it was not near enough to be scanned.
    """
    changed = {}
    for rule_id, now in readings.items():
        before = rules[rule_id].enforcement
        if before and before.force is not now.force:
            changed[rule_id] = Result.PASS
    return changed


def _without_agreeing_benchmark(
    scanned: Results,
    readings: Mapping[str, Enforcement],
    inspected: Collection[str],
    rules: Mapping[str, KnownRule],
) -> Results:
    """Drop the `inspected` checks of DISA's, except those that fail where the content passes."""
    own = {r: result for r, result in scanned.items() if r not in inspected}
    disas = {r: result for r, result in scanned.items() if r in inspected}
    of_content = {r: rule.result for r, rule in rules.items()}
    of_content.update(counting.overlaid(own, counting.of_passing(own, readings)))
    requirements = {r: rule.info.stig_ids for r, rule in rules.items()}
    return {**own, **counting.disagreements(disas, of_content, requirements, ())}


def _moved(
    rules: Mapping[str, KnownRule], results: Results, before: Result, now: Result
) -> tuple[str, ...]:
    """List the rules that had the one result before the change, and have the other now."""
    return tuple(r for r in results if rules[r].result is before and results[r] is now)


async def _waits_for_reboot(rule: KnownRule, evidence: Evidence, scanner: RuleScanner) -> bool:
    """Tell whether a rule that still fails will pass after a reboot.

    The content's flag is only a hint, so the fix must also show that it has worked.
    """
    rule_id = rule.info.id
    if not (rule.info.fix_needs_reboot and rule_id in evidence.outcomes):
        return False
    result = evidence.outcomes[rule_id].result
    if result.status != 0 or not result.touched:
        return False
    # Nobody has tested a model's script, so the scanner must at least accept the files it wrote.
    if any(fix.source.is_by_model for fix in evidence.fixes if rule_id in fix.rule_ids):
        return await scanner.fails_on_live_state_only(rule_id)
    return not result.stderr.strip()
