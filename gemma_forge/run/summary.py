"""The summary of a run, which `remediate --json` prints and the record keeps."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from gemma_forge.assessment import headline
from gemma_forge.assessment.headline import Headline
from gemma_forge.protocol.messages.changes import Notice
from gemma_forge.protocol.workloads import Workload, WorkloadKind
from gemma_forge.record import waiver_draft
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.record.outcome import NO_VERDICT, Outcome, verdict_on, why_no_verdict
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.run import check_errors
from gemma_forge.run.check_errors import CheckErrorSummary
from gemma_forge.run.proposals import ProposalSummary
from gemma_forge.scap.scanning.results import counts


class Tokens(BaseModel, frozen=True):
    prompt: int = 0
    completion: int = 0


class RuleSummary(BaseModel, frozen=True):
    """What became of one rule that was a finding."""

    outcome: Outcome
    attempts: int
    reason: str
    evidence: str | None = None  # for a rule that passes: "scanner only", or what is in force
    side_effects: list[str] = []  # of its kept fix
    site_lines: list[str] = []  # those side effects that name what it took of the site's
    not_rehearsed: str | None = None  # why no twin has shown what its kept fix does
    left_out: list[str] = []  # why a rehearsal has kept each such fix from the host
    proposal: ProposalSummary | None = None
    waiver_draft: str | None = None  # an entry for the waiver file, which lacks its approver

    @property
    def reasons(self) -> list[str]:
        """The reason, and then those of the left-out fixes that it does not give."""
        return [self.reason, *(why for why in self.left_out if why not in self.reason)]


class WorkloadSummary(BaseModel, frozen=True):
    """One workload that a rehearsal has found."""

    name: str
    kind: WorkloadKind
    covered: bool
    reason: str | None = None  # why it is uncovered

    @classmethod
    def of(cls, workload: Workload) -> "WorkloadSummary":
        reason = str(workload.fault) if workload.fault else None
        return cls(name=workload.name, kind=workload.kind, covered=not reason, reason=reason)


class SelectedFindings(BaseModel, frozen=True):
    """The number of findings among the selected rules."""

    before: int
    after: int


class Summary(Headline, frozen=True):
    """How a run ended. The field names are the keys of the JSON."""

    run_id: str
    mode: Mode
    status: RunStatus
    before: dict[str, int] = {}
    after: dict[str, int] = {}
    selection: SelectedFindings | None = None  # for a run on a part of the profile
    seconds: float = 0.0
    models: dict[str, str] = {}
    model_calls: int = 0
    tokens: Tokens = Tokens()
    rules: dict[str, RuleSummary] = {}
    not_in_force: dict[str, str] = {}  # of the whole host; `after` counts them as passing
    needs_site: dict[str, list[str]] = {}  # by the site file's key, the rules that wait for it
    unchecked: dict[str, str] = {}
    check_errors: dict[str, CheckErrorSummary] = {}  # of the whole host
    rehearsal: bool = False  # False under --no-rehearsal
    workloads: list[WorkloadSummary] = []
    copies: list[Notice] = []
    units_down: list[str] = []
    error: str | None = None

    @property
    def without_a_check(self) -> dict[str, str]:
        """The `unchecked` rules, apart from those whose check ended in an error."""
        return {r: why for r, why in self.unchecked.items() if r not in self.check_errors}

    @property
    def open_rules(self) -> dict[str, RuleSummary]:
        return {r: rule for r, rule in self.rules.items() if rule.outcome is not Outcome.FIXED}

    @property
    def proposals(self) -> list[ProposalSummary]:
        """The rules' proposals, each once."""
        found = (rule.proposal for rule in self.rules.values())
        return list({one.script: one for one in found if one}.values())

    @property
    def waiver_drafts(self) -> dict[str, str]:
        return {r: rule.waiver_draft for r, rule in self.rules.items() if rule.waiver_draft}

    def with_results(
        self, state: HostState, run: RunState, order: Sequence[str], state_dir: Path
    ) -> "Summary":
        """Return the summary with the run's results filled in.

        `order` lists the profile's rules. It is empty if the run ended before its first scan.
        """
        told = {
            "models": run.models,
            "model_calls": run.model_calls,
            "tokens": Tokens(prompt=run.prompt_tokens, completion=run.completion_tokens),
            "copies": run.copies,
            "rehearsal": bool(run.options.rehearsal),
            "workloads": list(map(WorkloadSummary.of, run.workloads)),
        }
        if not (order and run.before):
            return self.model_copy(update=told)
        selected = [state.rules[rule_id] for rule_id in order if rule_id in run.selected]
        rules = {}
        for rule in (rule for rule in selected if rule.selection.was_finding):
            verdict, attempts = verdict_on(rule), len(rule.attempts)
            rules[rule.id] = RuleSummary(
                outcome=verdict.outcome,
                attempts=attempts,
                reason=verdict.reason,
                evidence=rule.evidence,
                side_effects=rule.side_effects,
                site_lines=rule.site_lines,
                not_rehearsed=rule.not_rehearsed,
                left_out=rule.reasons_left_out,
                proposal=self._proposal(rule, run),
                waiver_draft=waiver_draft.for_rule(rule, state.host_name),
            )
        narrowed = SelectedFindings(before=run.before.selected, after=state.findings(run).selected)
        told |= {
            **dict(headline.of_host(state, state_dir)),
            "before": counts(run.first_scan),
            "after": counts(state.scanner_results()),
            "not_in_force": {r.id: why for r in state.rules.values() if (why := r.not_in_force)},
            "selection": None if run.options.scope.is_whole_profile else narrowed,
            "needs_site": state.wanted_keys(),
            "rules": rules,
            "unchecked": {r.id: why_no_verdict(r) for r in selected if r.result in NO_VERDICT},
            "check_errors": check_errors.on_host(state, run.selected),
            "units_down": list(state.units_down),
        }
        return self.model_copy(update=told)

    def _proposal(self, rule: RuleState, run: RunState) -> ProposalSummary | None:
        if not (change := rule.proposed):
            return None
        is_of_a_rehearsal = change.run_id == run.id and not self.run_id
        return ProposalSummary.of(change, is_recorded=not is_of_a_rehearsal)
