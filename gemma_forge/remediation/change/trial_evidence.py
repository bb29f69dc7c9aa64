"""Turn a trial's evidence into what the record stores: diffs for files, and shortened output."""

from gemma_forge import text
from gemma_forge.engine.evidence import Evidence, FixOutcome, Measurement
from gemma_forge.record.change import ChangeEvidence, FixRun
from gemma_forge.remote.diffs import FileDiff

OUTPUT_TOKENS = 1000
NO_STATUS = -1  # the fix was started, and its end was not seen


def for_record(evidence: Evidence) -> ChangeEvidence:
    """Return all that the trial knows so far."""
    runs = {rule_id: _fix_run(outcome) for rule_id, outcome in evidence.outcomes.items()}
    if fix := evidence.unfinished:
        runs |= dict.fromkeys(fix.rule_ids, FixRun(fix.script, NO_STATUS, "", False, ()))
    measured = evidence.measurement or Measurement()
    return ChangeEvidence(
        runs=runs,
        dropped=evidence.dropped,
        first_harm=evidence.culprit,
        results=measured.results,
        enforcement=measured.enforcement,
        overridden={rule_id: one.reason for rule_id, one in evidence.overridden.items()},
        overreach=evidence.overreach,
        pending_reboot=measured.pending_reboot,
        excepted=measured.excepted,
        offenders=measured.offenders,
        regressed=measured.regressed,
        conflicts=measured.conflicts,
        fault=measured.fault,
        differences=measured.differences if evidence.measurement else None,
        diffs=tuple(map(FileDiff.of, measured.changed_files)),
        health=evidence.health,
    )


def _fix_run(outcome: FixOutcome) -> FixRun:
    result = outcome.result
    return FixRun(
        outcome.script,
        result.status,
        text.shorten(result.output, OUTPUT_TOKENS),
        complained=bool(result.stderr.strip()),
        touched=result.touched,
        diffs=tuple(map(FileDiff.of, result.changed_files)),
        side_effects=result.side_effects,
        unloaded=result.unloaded,
    )
