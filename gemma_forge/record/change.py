"""A change: fixes that are applied together, and kept or reverted together.

A `Change` says what was tried, and holds the `ChangeEvidence` that its trial gathered and the
`Verdict` that followed. `blame` works out what a change shows about each of its fixes, and
`change_text` puts that into sentences.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from gemma_forge import text
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.messages.changes import Differences, KeptFix, SideEffect
from gemma_forge.protocol.messages.inspection import Enforcement, PendingReload
from gemma_forge.protocol.messages.offenders import Offenders
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Actor
from gemma_forge.record.proposal import Proposal
from gemma_forge.remote.diffs import FileDiff

Key = tuple[str, int]  # the id of a change's run, and the change's number in that run

_TROUBLE = re.compile(r"(?i)(?<!\S)(failed|error|denied|cannot|invalid|not found|no such)\b")


class State(StrEnum):
    """The state of a change: open, or how it ended."""

    OPEN = "open"  # applied, and waiting for its verdict
    KEPT = "kept"
    REVERTED = "reverted"
    FAILED = "failed"  # the script or the try did not work, and the host was restored
    ABANDONED = "abandoned"  # nothing was applied: handed back, declined, left out or proposed
    UNRESTORED = "unrestored"  # not kept, but the host could not be restored whole
    UNDONE = "undone"  # kept, and then removed after a failed reboot or found missing


@dataclass(frozen=True)
class Script:
    """What the Worker has handed in: its own script, or typed edits turned into one."""

    fix: str
    summary: str
    is_try: bool = False  # if it does not close the rule, it is reverted without the Auditor
    is_typed: bool = False  # made of typed edits, which the summary lists
    is_edited: bool = False  # a person edited it when asked to approve it


@dataclass(frozen=True)
class FixRun:
    """What happened when one fix's script ran."""

    script: str
    status: int
    output: str
    complained: bool  # it wrote to standard error
    touched: tuple[str, ...]  # the files under /etc that it wrote
    diffs: tuple[FileDiff, ...] | None = None  # None where only the whole batch's are known
    side_effects: tuple[SideEffect, ...] = ()
    unloaded: tuple[PendingReload, ...] = ()  # its settings that a daemon had yet to read

    @property
    def overreach(self) -> list[str]:
        """List the side effects that the fix is not allowed to have."""
        return [effect.text for effect in self.side_effects if effect.is_forbidden]

    @property
    def complaint(self) -> str:
        """Return the line of the output that best explains a failure.

        That is the first line with an error, since it causes the later ones. grep's errors are
        skipped, because vendor fixes search files that need not exist.
        """
        lines = self.output.splitlines() or [""]
        failures = (line for line in lines if _TROUBLE.search(line) and line[:5] != "grep:")
        return text.shorten(next(failures, lines[-1]).strip(), 60)


@dataclass(frozen=True)
class ChangeEvidence:
    """What the fixes did, and what the scanner and the probes said afterwards."""

    runs: Mapping[str, FixRun] = field(default_factory=dict)  # by rule
    dropped: tuple[str, ...] = ()  # rules whose fixes were removed again, as useless or too costly
    first_harm: str | None = None  # in a batch, the rule after whose fix a probe first failed
    results: Mapping[str, Result] = field(default_factory=dict)  # FAIL also if not in force
    enforcement: Mapping[str, Enforcement] = field(default_factory=dict)  # of rules that pass
    overridden: Mapping[str, str] = field(default_factory=dict)  # why a rule's fix is not in force
    overreach: str | None = None  # why only a person may keep the change
    pending_reboot: tuple[str, ...] = ()  # rules that will pass after a reboot
    excepted: tuple[str, ...] = ()  # rules that now fail only for what a waiver excepts
    offenders: Offenders = field(default_factory=dict)  # those left, of rules with exceptions
    regressed: tuple[str, ...] = ()  # rules that passed before the change, and fail now
    conflicts: tuple[str, ...] = ()  # regressed rules whose own fix once broke one of this change's
    fault: str | None = None  # harm that keeps the scanner or the probes from answering
    differences: Differences | None = None
    diffs: tuple[FileDiff, ...] = ()
    health: Health | None = None

    @property
    def distinct_runs(self) -> list[FixRun]:
        """List each run once, although one script may have run for several rules."""
        return list({run.script: run for run in self.runs.values()}.values())

    @property
    def known_diffs(self) -> tuple[FileDiff, ...]:
        """Return the diffs of the whole change, or those of its fixes if it was not examined."""
        return self.diffs or tuple(diff for run in self.distinct_runs for diff in run.diffs or ())


@dataclass(frozen=True)
class Verdict:
    """Who decided a change's state and why, and how the host was left."""

    actor: Actor | None = None
    reason: str = ""
    helped: bool = False  # a try that was not enough, and that the next try builds on
    left_out: bool = False  # a rehearsal kept it from the host; the reason quotes the twin
    explanation: str = ""  # the Worker's account of a failure
    auditors_reason: str = ""  # the Auditor's account of harm for which an interlock reverted it
    health_after: Health | None = None  # what the probes said after the restore
    left_in_place: tuple[str, ...] = ()  # files that the restore left, since others edited them


@dataclass(frozen=True)
class Change:
    """One attempt to close some rules: either the Worker's script, or a batch of ready fixes."""

    number: int
    rule_ids: tuple[str, ...]
    plan: str
    script: Script | None = None  # None for ready fixes
    run_id: str = ""
    boot: str = ""  # the host's boot id when the change was made
    fixes: tuple[Fix, ...] = ()  # empty if the change ended before anything was to run
    evidence: ChangeEvidence = field(default_factory=ChangeEvidence)
    state: State = State.OPEN
    verdict: Verdict = field(default_factory=Verdict)
    proposal: Proposal | None = None  # if so, nothing was applied

    def judged(self, state: State, actor: Actor, reason: str) -> "Change":
        """Return the change in a new state, with who decided that and why."""
        return replace(self, state=state, verdict=replace(self.verdict, actor=actor, reason=reason))

    # What was tried

    @property
    def key(self) -> Key:
        return self.run_id, self.number

    @property
    def name(self) -> str:
        """Return the name by which a person asks for the change's proposal."""
        return f"{self.run_id}/{self.number}"

    @property
    def command_to_apply(self) -> str:
        return f"gemma-forge remediate --proposal {self.name}"

    @property
    def is_try(self) -> bool:
        return bool(self.script and self.script.is_try)

    def fix_for(self, rule_id: str) -> Fix | None:
        return next((fix for fix in self.fixes if rule_id in fix.rule_ids), None)

    def source_of(self, rule_id: str) -> FixSource:
        if fix := self.fix_for(rule_id):
            return fix.source
        return FixSource.MODEL if self.script else FixSource.VENDOR

    # What came of it

    def run_for(self, rule_id: str) -> FixRun | None:
        return self.evidence.runs.get(rule_id)

    @property
    def applied(self) -> list[str]:
        """List the rules whose fixes were not dropped from the batch."""
        return [rule_id for rule_id in self.rule_ids if rule_id not in self.evidence.dropped]

    @property
    def passing(self) -> list[str]:
        return [r for r in self.applied if self.evidence.results.get(r) is Result.PASS]

    @property
    def effective(self) -> list[str]:
        """List the rules that pass now, will after a reboot, or fail only as excepted."""
        return [*self.passing, *self.evidence.pending_reboot, *self.evidence.excepted]

    @property
    def harm(self) -> str | None:
        """Say how the change broke the host, if it did."""
        health = self.evidence.health
        return (health and health.harm) or self.evidence.fault

    def unloaded(self, rule_ids: Iterable[str]) -> list[PendingReload]:
        """List the settings that these rules' fixes wrote and that a daemon had yet to read."""
        return [one for r in rule_ids if (run := self.run_for(r)) for one in run.unloaded]

    # How it ended

    def worked_for(self, rule_id: str) -> bool:
        return self.state is State.KEPT and rule_id in self.effective

    @property
    def was_declined(self) -> bool:
        """Tell whether a person said no to it before it ran."""
        return self.state is State.ABANDONED and self.verdict.actor is Actor.PERSON

    @property
    def is_workers_try(self) -> bool:
        """Tell whether it is a script or an edit of the Worker's that ran on the host or a twin."""
        return bool(self.script and (self.evidence.runs or self.verdict.left_out))

    @property
    def partly_remains(self) -> bool:
        """Tell whether it was not kept, but some of it is still on the host."""
        is_reverted = self.state in (State.REVERTED, State.FAILED, State.UNDONE)
        return self.state is State.UNRESTORED or (is_reverted and bool(self.verdict.left_in_place))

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
