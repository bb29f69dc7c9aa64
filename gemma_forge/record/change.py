"""A change: fixes that are applied together, and kept or reverted together."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from gemma_forge import text
from gemma_forge.on_host.inspection.in_force import Enforcement, PendingReload
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Actor
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.remote.replies import Differences, KeptFix, SideEffect

Key = tuple[str, int]  # a change's run and its number there

_TROUBLE = re.compile(r"(?i)(?<!\S)(failed|error|denied|cannot|invalid|not found|no such)\b")


class State(StrEnum):
    OPEN = "open"
    KEPT = "kept"
    REVERTED = "reverted"
    FAILED = (
        "failed"  # the script did not exit with 0, or a try did not work; the host was restored
    )
    ABANDONED = "abandoned"  # the selection was handed back with nothing applied
    UNRESTORED = "unrestored"
    UNDONE = "undone"  # kept, and later taken back


@dataclass(frozen=True)
class Script:
    fix: str
    revert: str
    summary: str
    is_try: bool = False  # taken back with no verdict if it fails
    is_typed: bool = False  # made of typed edits, which the summary lists
    is_edited: bool = False  # a person edited it when asked to approve it


@dataclass(frozen=True)
class FixRun:
    script: str
    status: int
    output: str
    complained: bool  # it wrote to standard error
    touched: tuple[str, ...]
    diffs: tuple[FileDiff, ...] | None = None  # its own edits; None: only the batch's are known
    side_effects: tuple[SideEffect, ...] = ()
    unloaded: tuple[PendingReload, ...] = ()

    @property
    def overreach(self) -> list[str]:
        return [effect.text for effect in self.side_effects if effect.is_forbidden]

    @property
    def complaint(self) -> str:
        """The first failure is the cause of the others. Vendor fixes grep absent files freely."""
        lines = self.output.splitlines() or [""]
        failures = (line for line in lines if _TROUBLE.search(line) and line[:5] != "grep:")
        return text.shorten(next(failures, lines[-1]).strip(), 60)


@dataclass(frozen=True)
class Change:
    number: int
    rule_ids: tuple[str, ...]
    plan: str
    script: Script | None = None  # None: ready fixes
    run_id: str = ""
    boot: str = ""  # the host's boot id when it was made
    fixes: tuple[Fix, ...] = ()  # empty if the change ended before anything was to run
    runs: Mapping[str, FixRun] = field(default_factory=dict)  # by rule
    dropped: tuple[str, ...] = ()  # ready fixes taken out again, as useless or too costly
    first_harm: str | None = None  # in a batch, the rule after whose fix a probe first failed

    # What the scanner and the probes said.
    results: Mapping[str, Result] = field(default_factory=dict)  # FAIL too where not in force
    enforcement: Mapping[str, Enforcement] = field(default_factory=dict)  # where the scanner passes
    overridden: Mapping[str, str] = field(default_factory=dict)  # why a rule's fix is not in force
    overreach: str | None = None  # why only a person may keep it
    pending_reboot: tuple[str, ...] = ()
    regressed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()  # regressed rules whose own fix had undone one of these
    fault: str | None = None  # harm that keeps the scanner or the probes from answering
    differences: Differences | None = None
    diffs: tuple[FileDiff, ...] = ()
    health: Health | None = None

    # The verdict.
    state: State = State.OPEN
    actor: Actor | None = None
    reason: str = ""
    health_after: Health | None = None
    helped: bool = False  # a try that was not enough, and that the next one builds on
    explanation: str = ""  # the Worker's, of a failure
    auditors_reason: str = ""  # for harm that an interlock has ended
    left_in_place: tuple[str, ...] = ()  # files in which others' edits kept a restore from its own

    @property
    def key(self) -> Key:
        return self.run_id, self.number

    @property
    def is_try(self) -> bool:
        return bool(self.script and self.script.is_try)

    @property
    def applied(self) -> list[str]:
        return [rule_id for rule_id in self.rule_ids if rule_id not in self.dropped]

    @property
    def passing(self) -> list[str]:
        return [rule_id for rule_id in self.applied if self.results.get(rule_id) is Result.PASS]

    @property
    def effective(self) -> list[str]:
        return [*self.passing, *self.pending_reboot]

    @property
    def harm(self) -> str | None:
        return (self.health and self.health.harm) or self.fault

    @property
    def culprit(self) -> str | None:
        return self.first_harm if self.harm else None

    @property
    def unblamed(self) -> list[str]:
        """The fixes of a reverted batch that may each be sound on their own."""
        if self.state is State.KEPT or self.script:
            return []
        if self.culprit:
            return [rule_id for rule_id in self.applied if rule_id != self.culprit]
        suspects = self.applied if self.harm else self.effective
        suspects = [r for r in suspects if self.harm or not self.met_local_setting(r)]
        return suspects if len(suspects) > 1 else []

    @property
    def was_judged(self) -> bool:
        """False where the time or the verdicts ran out, which says nothing against the fixes."""
        if self.state is State.REVERTED and self.actor is Actor.INTERLOCK:
            return self.harm is not None
        return self.state not in (State.ABANDONED, State.UNDONE)

    @property
    def was_declined(self) -> bool:
        return self.state is State.ABANDONED and self.actor is Actor.PERSON

    def met_local_setting(self, rule_id: str) -> str | None:
        """What on this host stands in the way of the rule's fix, if that is why it was not kept."""
        if self.worked_for(rule_id) or not (run := self.run_for(rule_id)):
            return None
        if run.overreach:
            return f"goes beyond its rule: it {'; and it '.join(run.overreach[:2])}"
        return f"is not in force: {why}" if (why := self.overridden.get(rule_id)) else None

    def unloaded(self, rule_ids: Iterable[str]) -> list[PendingReload]:
        return [one for r in rule_ids if (run := self.run_for(r)) for one in run.unloaded]

    def worked_for(self, rule_id: str) -> bool:
        return self.state is State.KEPT and rule_id in self.effective

    def counts_as_try(self, rule_id: str) -> bool:
        """Whether the rule's own fix was judged, and not only the batch that it was in."""
        is_judged = self.state is not State.OPEN and self.was_judged
        return is_judged and rule_id not in self.unblamed

    def spares(self, rule_id: str) -> bool:
        """Tell whether this batch was judged and reverted with nothing against the rule's fix."""
        return self.was_judged and rule_id in self.unblamed

    def was_cut_short_before(self, rule_id: str) -> bool:
        """Tell whether harm ended the batch before this rule's fix had its turn."""
        return bool(self.culprit) and not self.run_for(rule_id)

    def failed_for(self, rule_id: str) -> bool:
        return self.counts_as_try(rule_id) and not self.worked_for(rule_id)

    @property
    def label(self) -> str:
        return self.label_for(*self.rule_ids)

    def label_for(self, *rule_ids: str) -> str:
        if self.script:
            edited = "edited " if self.script.is_edited else ""
            return f"{edited}script ({self.script.summary})"
        sources = {self.source_of(rule_id) for rule_id in rule_ids}
        return (sources.pop() if len(sources) == 1 else FixSource.VENDOR).label

    def fix_for(self, rule_id: str) -> Fix | None:
        return next((fix for fix in self.fixes if rule_id in fix.rule_ids), None)

    def source_of(self, rule_id: str) -> FixSource:
        if fix := self.fix_for(rule_id):
            return fix.source
        return FixSource.MODEL if self.script else FixSource.VENDOR

    def run_for(self, rule_id: str) -> FixRun | None:
        return self.runs.get(rule_id)

    @property
    def distinct_runs(self) -> list[FixRun]:
        """List each run once, although one script may have run for several rules."""
        return list({run.script: run for run in self.runs.values()}.values())

    def kept_fixes(self) -> tuple[KeptFix, ...]:
        """Return what the host stores if the change is kept: each script once, with its rules."""
        rules: dict[str, list[str]] = {}
        for rule_id in self.applied:
            if run := self.run_for(rule_id):
                rules.setdefault(run.script, []).append(rule_id)
        return tuple(self._kept_fix(script, ids) for script, ids in rules.items())

    def _kept_fix(self, script: str, rule_ids: list[str]) -> KeptFix:
        """Describe one script for the host's store. Of several sources the least trusted counts."""
        sources = map(self.source_of, rule_ids)
        source = max(sources, key=lambda one: (one.is_by_model, not one.is_packaged))
        unloaded = tuple(self.unloaded(rule_ids[:1]))
        return KeptFix(self.number, tuple(rule_ids), script, unloaded, source)

    def observed_failure(self, rule_id: str) -> str | None:
        """What the probes and the scanner held against this rule's fix, whatever a model said."""
        run = self.run_for(rule_id)
        if not run or not self.was_judged or rule_id in self.unblamed:
            return None
        source = self.source_of(rule_id)
        plain = {FixSource.PROVED: FixSource.MODEL, FixSource.EDITED: FixSource.VENDOR}
        fix = f"the {plain.get(source, source).label}"
        if self.harm and rule_id not in self.dropped:
            return f"{fix} breaks the host: {self.harm}"
        if obstacle := self.met_local_setting(rule_id):
            return f"{fix} {obstacle}"
        if rule_id not in self.effective and (self.differences or run.status):
            said = f" (it said: {run.complaint})" if run.complained else ""
            return f"{fix} does not make it pass{said}"
        if self.regressed and self.state is not State.KEPT:
            undo = "undo each other" if self.conflicts else "cannot both hold"
            return f"its fix and {text.some(self.conflicts or self.regressed, 3)} {undo}"
        return None

    def why_not(self, rule_id: str) -> str:
        """Why this change did not close the rule."""
        is_explained = self.state is State.KEPT or rule_id in self.dropped
        if is_explained and (obstacle := self.met_local_setting(rule_id)):
            return f"the {self.label_for(rule_id)} {obstacle}"
        if self.was_cut_short_before(rule_id):
            return f"its fix did not run: the batch ended when the fix of {self.culprit} did harm"
        if rule_id in self.dropped:
            return f"the {self.label} did not make it pass, and was taken out again"
        if self.state is State.KEPT:
            return f"the {self.label} was kept for other rules, and did not make this one pass"
        if self.state is State.ABANDONED:
            return self.reason
        if self.state is State.UNRESTORED:
            return f"the {self.label} was not kept ({self.reason}), and could not be restored whole"
        if self.actor is Actor.WORKER:
            return f"the try ({self.script.summary if self.script else ''}) failed: {self.reason}"
        why = f" The Auditor: {self.auditors_reason}" if self.auditors_reason else ""
        return f"{self.label} {self.state} by the {self.actor}: {self.reason}{why}"

    @property
    def partly_remains(self) -> bool:
        """It was not kept, and the restore could not take all of it back."""
        is_reverted = self.state in (State.REVERTED, State.FAILED, State.UNDONE)
        return self.state is State.UNRESTORED or (is_reverted and bool(self.left_in_place))

    def may_have_closed(self, rule_id: str) -> bool:
        is_unchecked = self.partly_remains and not self.results
        return is_unchecked or rule_id in self.rule_ids or self.results.get(rule_id) is Result.PASS

    def why_it_remains(self) -> str:
        where = f" in {text.some(self.left_in_place, 3)}" if self.left_in_place else ""
        return f"change {self.number} was not kept, so it may pass only by what is left{where}"

    def rule_names(self, limit: int = 4) -> str:
        return text.some(self.rule_ids, limit)
