"""What a trial has found out about a change, and what that means for keeping it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gemma_forge.protocol.faults import FaultKind
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.messages.changes import ChangedFile, Differences, FixResult, SideEffect
from gemma_forge.protocol.messages.inspection import Enforcement
from gemma_forge.protocol.messages.offenders import Offenders
from gemma_forge.protocol.results import Results
from gemma_forge.protocol.wording import some

HELD = "which a waiver or an undo holds as it is"
_MOST_TOLD = 3


@dataclass(frozen=True)
class FixOutcome:
    """One script that has run."""

    script: str
    result: FixResult
    forbidden: tuple[SideEffect, ...]  # its side effects that are not allowed, and not accepted


@dataclass(frozen=True)
class Measurement:
    """What a change did to the host, and what the scanner and the rules' programs say about it."""

    differences: Differences = field(default_factory=Differences)
    changed_files: tuple[ChangedFile, ...] = ()
    results: Results = field(default_factory=dict)  # FAIL also where a setting is not in force
    enforcement: Mapping[str, Enforcement] = field(default_factory=dict)  # where the scanner passes

    # Of the change's own rules:
    passing: tuple[str, ...] = ()
    pending_reboot: tuple[str, ...] = ()  # they will pass after a reboot or a restart
    overridden: Mapping[str, Enforcement] = field(default_factory=dict)  # another setting wins
    excepted: tuple[str, ...] = ()  # they fail only for the offenders that a waiver excepts

    # Of all rules:
    regressed: tuple[str, ...] = ()  # they passed before the change, and fail now
    conflicts: tuple[str, ...] = ()  # regressed rules whose own fix had undone one of the change's
    broken_checks: tuple[str, ...] = ()  # they passed or failed before, and end in an error now
    offenders: Offenders = field(default_factory=dict)  # of those that have exceptions

    # Each of these four ends the measurement, and rules out keeping the change.
    altered_scanner_file: str | None = None
    error: str | None = None  # why the host or the scanner did not answer
    ended_use: str | None = None  # what the Worker's script has taken away from the host's work
    ended_waivers: tuple[str, ...] = ()  # held rules that pass now, or lost an excepted offender
    blamed: str | None = None  # the rule whose fix ended the waiver, if only one can have

    @property
    def effective(self) -> tuple[str, ...]:
        """The change's rules that pass now, will after a reboot, or fail only as excepted."""
        return self.passing + self.pending_reboot + self.excepted

    @property
    def fault(self) -> str | None:
        """A sentence about the harm that the measurement has met, if it has met any."""
        if self.altered_scanner_file:
            return f"it altered the scanner or its content ({self.altered_scanner_file})"
        if self.error:
            return f"the host can no longer be checked ({self.error})"
        if self.ended_use:
            return f"it {self.ended_use}"
        if self.ended_waivers:
            return f"it also changes {some(self.ended_waivers, 3)}, {HELD}"
        if self.broken_checks:
            return f"it leaves the scanner unable to check {some(self.broken_checks, 3)}"
        return None


@dataclass(frozen=True)
class Evidence:
    """All that a trial knows so far. A fix is named by its rule, or by the first of its rules."""

    fixes: tuple[Fix, ...]
    outcomes: Mapping[str, FixOutcome] = field(default_factory=dict)  # by rule; of dropped ones too
    unfinished: Fix | None = None  # it was started, and its end was not seen
    dropped: tuple[str, ...] = ()  # ready fixes that were restored, as useless or too costly
    overridden: Mapping[str, Enforcement] = field(default_factory=dict)  # of dropped fixes too
    first_harm: str | None = None  # in a batch, the fix after which a probe first failed
    measurement: Measurement | None = None
    health: Health | None = None

    @property
    def rule_ids(self) -> list[str]:
        """The rules that the change was meant to fix."""
        return [rule_id for fix in self.fixes for rule_id in fix.rule_ids]

    @property
    def applied(self) -> list[str]:
        """The rules whose fix has not been dropped."""
        return [rule_id for rule_id in self.rule_ids if rule_id not in self.dropped]

    @property
    def applied_outcomes(self) -> dict[str, FixOutcome]:
        """The outcomes of the fixes that have run and have not been dropped, by rule."""
        return {r: outcome for r, outcome in self.outcomes.items() if r not in self.dropped}

    @property
    def script_status(self) -> int:
        """The exit status of the Worker's script. That of a ready fix says little, so it is 0."""
        for fix in self.fixes:
            if not fix.is_ready and fix.rule_ids[0] in self.outcomes:
                return self.outcomes[fix.rule_ids[0]].result.status
        return 0

    @property
    def harm(self) -> str | None:
        """A sentence about the probes that failed, or else about the measurement's fault."""
        if self.health and self.health.harm:
            return self.health.harm
        return self.measurement.fault if self.measurement else None

    @property
    def culprit(self) -> str | None:
        """The fix of a batch that has done the harm, if the evidence points to one."""
        if self.first_harm:
            return self.first_harm
        if self.measurement and self.measurement.blamed:
            return self.measurement.blamed
        units = self.health.units_with(FaultKind.NEW_START) if self.health else []
        names = {name for unit in units for name in (unit, f"{unit}.d")}
        return self.only_writer(lambda path: not names.isdisjoint(path.split("/")))

    def only_writer(self, is_wanted: Callable[[str], bool]) -> str | None:
        """Return the fix of a batch that wrote such a file, if exactly one did."""
        outcomes = self.applied_outcomes
        writers = [r for r, one in outcomes.items() if any(map(is_wanted, one.result.touched))]
        return writers[0] if len(writers) == 1 and len(outcomes) > 1 else None

    @property
    def objection(self) -> str | None:
        """Why nobody may keep the change. It completes a sentence that begins with "the change"."""
        if not (self.measurement and self.health):
            return "has not been checked"
        if self.harm:
            return f"broke the host: {self.harm}"
        if self.measurement.effective:
            return None
        if self.measurement.overridden:
            first = next(iter(self.measurement.overridden.values()))
            return f"is not in force: {first.reason}"
        return "fixed nothing: the scanner passes no selected rule"

    @property
    def overreach(self) -> str | None:
        """Why only a person may keep the change. It may quote lines of the host's files."""
        found = [e.text for outcome in self.applied_outcomes.values() for e in outcome.forbidden]
        measured = self.measurement or Measurement()
        is_by_model = any(fix.source.is_by_model for fix in self.fixes)
        if is_by_model and len(measured.regressed) > len(measured.effective):
            found.append(f"makes more rules fail than pass ({', '.join(measured.regressed[:4])})")
        distinct = list(dict.fromkeys(found))
        return "; and it ".join(distinct[:_MOST_TOLD]) or None


def regressions_outweigh(
    effective: Collection[str], regressed: Collection[str], excused: Collection[str]
) -> bool:
    """Tell whether a change makes at least as many rules fail as it fixes.

    This decides where no Auditor does: under `--no-model`, and in the Ansible role. The `excused`
    regressions are not counted, for example because a later fix will repair them.
    """
    lost = [rule_id for rule_id in regressed if rule_id not in excused]
    return len(lost) >= max(len(effective), 1)
