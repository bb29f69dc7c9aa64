"""What the record knows of one rule on one host. Only `replay` modifies it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.messages.inspection import Enforcement
from gemma_forge.protocol.messages.offenders import Offender, are_all_excepted
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.workloads import Workload
from gemma_forge.record.change import Change, Key, State
from gemma_forge.record.enforcement import basis, why_not_in_force
from gemma_forge.record.enums import Actor
from gemma_forge.record.events import LeftOutFix, RuleFacts
from gemma_forge.record.proposal import Proposal
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from gemma_forge.site.waivers import Waiver


@dataclass(frozen=True)
class ClosedBy:
    """Another rule's fix that made a rule pass which had no fix of its own."""

    change: Change
    rule_ids: Sequence[str]  # one rule for each fix that may have done it


@dataclass(frozen=True)
class EarlierReason:
    """Why an earlier run left a rule open."""

    run_id: str
    reason: str
    left_out: Mapping[str, LeftOutFix] = field(default_factory=dict)  # as in that run's `Selection`


@dataclass(frozen=True)
class Worsening:
    """A scan has found the rule worse than it was at the previous one."""

    run_id: str  # the run of that scan
    since: datetime  # the time of the previous scan
    was: Result
    new_requirement: str | None  # what is newly asked of the host; None means drift
    lines: Sequence[FileDiff] = ()  # the changed lines that concern the rule
    awaits_a_run: bool = True  # no run has selected the rule since
    offenders: Sequence[Offender] = ()  # for a rule that failed before too, those that are new


@dataclass(frozen=True)
class TakenBack:
    """A person has undone a rule's fix. No run plans it again until one is told to."""

    run_id: str  # of the undo; empty if only the host's own list tells of it
    time: datetime
    was_named: bool  # with --rule, and not as a part of a whole run


@dataclass
class Selection:
    """What happened to a rule in the latest run that selected it."""

    run_id: str = ""  # empty if no run has selected the rule
    earlier: EarlierReason | None = None  # why the runs before left it open
    was_finding: bool = False  # it has failed during that run
    recalled: Sequence[Key] = ()  # failures of earlier runs that still count
    deferred: str | None = None  # why the run gave it up
    deferred_by: Actor | None = None  # None if an earlier run did
    escalated_after: int | None = None  # the run's last change before a larger model got it
    pending_reboot: bool = False
    just_undone: str | None = None  # why its fix is gone, until a run takes the rule up again
    broken_by: list[Change] = field(default_factory=list)  # later changes that undid its fix
    blocked: str | None = None  # why its fix may not be tried
    in_use: str | None = None  # what its fix would end, if that is why it is blocked
    is_use_on_twin: bool = False  # so the Worker may look for a way around it there
    lacks: str | None = None  # a rule that it builds on, and that stays open
    needs_person: str | None = None  # why no script can close it
    wants_key: str | None = None  # the key that it needs in the site file
    rehearsed: set[str] = field(default_factory=set)  # digests of its fixes that passed on a twin
    left_out: dict[str, LeftOutFix] = field(default_factory=dict)  # those that did not, by digest
    not_rehearsed: str | None = None  # why a twin could not show what its fix does

    @property
    def blocked_for_worker(self) -> str | None:
        """Say why not even the Worker may try the rule, if that is so."""
        return None if self.in_use and self.is_use_on_twin else self.blocked


@dataclass
class RuleState:
    """One rule's result on the host, and its history over all runs."""

    id: str
    facts: RuleFacts = field(default_factory=RuleFacts)
    result: Result = Result.NOT_SELECTED  # FAIL also while its setting is not in force
    enforcement: Enforcement | None = None  # if the scanner passes it, and a reader can tell
    error_cause: ErrorCause | None = None  # if the last scan knows why it could not check it
    failed_at_first: bool = False  # in the host's first scan
    has_failed: bool = False  # in any scan
    changes: dict[Key, Change] = field(default_factory=dict)  # of all runs, oldest first
    undone: dict[Key, str] = field(default_factory=dict)  # why each kept fix is gone
    undone_by_a_person: set[Key] = field(default_factory=set)  # of those, the ones of `undo`
    harmful_at_boot: dict[Key, str] = field(default_factory=dict)  # how each broke a reboot
    unrehearsed: dict[Key, str] = field(default_factory=dict)  # why no twin tried a kept fix
    lifted: set[Key] = field(default_factory=set)  # refusals that a later approval has ended
    fixed_by: Change | None = None  # its own kept fix, until the rule fails again
    closed_by: ClosedBy | None = None
    remains_of: Change | None = None  # not kept, but what is left of it may make the rule pass
    last_proposal: Change | None = None  # until the rule passes, or the proposal fails
    granted: Waiver | None = None  # its waiver on this host, whole or with exceptions
    offenders: tuple[Offender, ...] | None = None  # listed only while it has exceptions
    fixed_offenders: list[Offender] = field(default_factory=list)  # likewise
    last_undo: TakenBack | None = None  # until a fix for the rule is kept again
    is_undo_lifted: bool = False  # for the latest run that remediates
    ended_waiver: Waiver | None = None  # expired, or no longer in the file
    worsened: Worsening | None = None  # set until it passes again
    selection: Selection = field(default_factory=Selection)

    @property
    def origin(self) -> RuleOrigin:
        return origin_of(self.id)

    @property
    def exceptions(self) -> tuple[str, ...]:
        """Return the accounts and paths that a waiver excepts."""
        return self.granted.exceptions if self.granted else ()

    @property
    def waiver(self) -> Waiver | None:
        """Return the waiver that covers all that is wrong with the rule, if there is one.

        With exceptions that holds only once no other offender is left.
        """
        is_covered = not self.exceptions or are_all_excepted(self.offenders, self.exceptions)
        return self.granted if is_covered else None

    @property
    def taken_back(self) -> TakenBack | None:
        """Return the undo that keeps the rule's fix away, if one does."""
        return None if self.is_undo_lifted else self.last_undo

    @property
    def is_held(self) -> bool:
        """Tell whether a waiver or an undo wants the rule to stay as it is."""
        return bool(self.waiver or self.taken_back)

    @property
    def has_drifted(self) -> bool:
        return bool(self.worsened and not self.worsened.new_requirement)

    @property
    def not_in_force(self) -> str | None:
        """Say why the setting is not in force although the scanner passes it, if that is so."""
        return why_not_in_force(self.enforcement)

    @property
    def check_error(self) -> ErrorCause | None:
        """Return why the scanner could not check the rule, or None if it could."""
        return (self.error_cause or ErrorCause()) if self.result.is_check_error else None

    @property
    def evidence(self) -> str | None:
        """Say what supports the claim that the rule passes. None if it does not pass."""
        return basis(self.enforcement) if self.result is Result.PASS else None

    @property
    def side_effects(self) -> list[str]:
        """List the side effects of the rule's kept fix."""
        run = (kept := self.kept_by) and kept.run_for(self.id)
        return [effect.text for effect in run.side_effects] if run else []

    @property
    def site_lines(self) -> list[str]:
        """List those side effects that name what the kept fix took of the site's."""
        run = (kept := self.kept_by) and kept.run_for(self.id)
        return (
            [effect.text for effect in run.side_effects if effect.takes_sites_lines] if run else []
        )

    @property
    def scanner_result(self) -> Result:
        return Result.PASS if self.enforcement else self.result

    @property
    def attempts(self) -> list[Change]:
        """List the rule's judged changes in the latest run that selected it."""
        run_id = self.selection.run_id
        return [c for c in self.changes.values() if c.run_id == run_id and c.state != State.OPEN]

    @property
    def tries(self) -> list[Change]:
        """List the failed changes of earlier runs that still count, and then the `attempts`."""
        recalled = [self.changes[key] for key in self.selection.recalled if key in self.changes]
        return [*recalled, *self.attempts]

    @property
    def kept_by(self) -> Change | None:
        """Return the latest change whose fix for the rule is still on the host."""
        return next((c for c in reversed(self.changes.values()) if self.has_fix_in(c)), None)

    def has_fix_in(self, change: Change) -> bool:
        return change.worked_for(self.id) and change.key not in self.undone

    @property
    def refusals(self) -> list[Change]:
        """List the changes that a person has declined, unless a later "yes" has lifted that."""
        return [c for c in self.changes.values() if c.was_declined and c.key not in self.lifted]

    @property
    def obstacle(self) -> str | None:
        """Say why no script is likely to help, if a reason is known."""
        selection = self.selection
        lack = selection.lacks and f"needs {selection.lacks}, which stays open"
        declined = [c for c in self.refusals if c.run_id == selection.run_id and not c.script]
        refusal = (
            f"has a fix that is not wanted. {declined[-1].verdict.reason}" if declined else None
        )
        return selection.blocked_for_worker or lack or refusal or selection.needs_person

    @property
    def left_out(self) -> str | None:
        """Say why a rehearsal has kept the rule's first such fix from the host, if it has."""
        return next(iter(self.reasons_left_out), None)

    @property
    def reasons_left_out(self) -> list[str]:
        """List why rehearsals have kept fixes from the host, but for scripts that only failed."""
        return [fix.reason for fix in self.selection.left_out.values() if not fix.has_failed]

    @property
    def broken_workloads(self) -> list[Workload]:
        """List the workloads that the rule's fixes have broken on a twin."""
        return [workload for fix in self.selection.left_out.values() for workload in fix.broken]

    @property
    def conflict(self) -> str | None:
        """Say how the rule's fix collides with the site's own work or settings, if it does."""
        if self.selection.in_use:
            return f"its fix {self.selection.in_use}"
        for fix in self.selection.left_out.values():
            if not (fix.overreach or fix.has_failed):
                return fix.reason
        for change in self.tries:
            if why := change.evidence.overridden.get(self.id):
                return f"its fix is not in force: {why}"
        return None

    @property
    def proposed(self) -> Change | None:
        """Return the change whose proposal waits for a person, unless the rule is waived."""
        return self.last_proposal if self.result is Result.FAIL and not self.waiver else None

    def proposal_behind(self, fix: Fix) -> Proposal | None:
        """Return the latest proposal with this fix's script, if the fix applies a proposal."""
        if fix.source is not FixSource.PROPOSAL:
            return None
        proposals = (change.proposal for change in reversed(self.changes.values()))
        return next((one for one in proposals if one and one.script == fix.script), None)

    def accepted_for(self, fix: Fix) -> tuple[str, ...]:
        """Return the places at which a person has accepted the fix's side effects."""
        proposal = self.proposal_behind(fix)
        return tuple(effect.where for effect in proposal.side_effects) if proposal else ()

    @property
    def not_rehearsed(self) -> str | None:
        """Say why no twin has shown what the rule's kept fix does, if none has."""
        return self.unrehearsed.get(kept.key) if (kept := self.kept_by) else None

    @property
    def kept_script(self) -> str:
        run = (kept := self.kept_by) and kept.run_for(self.id)
        return run.script if run else ""

    @property
    def touched(self) -> tuple[str, ...]:
        """List the files that the rule's kept fix wrote."""
        run = (kept := self.kept_by) and kept.run_for(self.id)
        return run.touched if run else ()
