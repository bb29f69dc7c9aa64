"""Assess a host by DISA's requirements, or by CIS's: each one's rules, verdict and status."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import PurePath

from gemma_forge import text
from gemma_forge.assessment import marks
from gemma_forge.assessment.reviews import Reviews
from gemma_forge.assessment.statuses import status_by_scans
from gemma_forge.assessment.tally import CATEGORIES, Tally, category_of
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Standard
from gemma_forge.record.rule import RuleState
from gemma_forge.record.state import HostState, LastScan
from gemma_forge.record.verdicts import Verdict, Verdicts
from gemma_forge.scap.content.manual import Manual, Requirement
from gemma_forge.scap.content.origin import RuleOrigin, stig_id_of
from gemma_forge.scap.products.rhel9.stig_ids import all_severities, still_in_use, v_number
from gemma_forge.site import manual_steps
from gemma_forge.site.answers import EVIDENCE_DIGITS, Status

Say = Callable[[str], None]


@dataclass(frozen=True)
class Assessment:
    """The last known state of a host, from its scans and from people's reviews."""

    state: HostState
    scan: LastScan
    manual: Manual | None = None  # without it, the requirements are those of the built-in table
    reviews: Reviews = field(default_factory=Reviews)
    remark: str = ""  # on the scan, for `source`

    @property
    def host_name(self) -> str:
        return text.printable(self.state.host_name or self.scan.run.options.target)

    @property
    def time(self) -> datetime:
        return self.scan.time

    @functools.cached_property
    def standard(self) -> Standard:
        return self.state.standard

    @functools.cached_property
    def rules(self) -> Mapping[str, Sequence[RuleState]]:
        """Group the rules by requirement. One that belongs to none stands under its own id."""
        grouped = defaultdict(list)
        for rule in (*self._of_content(), *self._of_benchmark()):
            for name in self._requirements_of(rule) or [rule.id]:
                grouped[name].append(rule)
        return dict(grouped)

    @functools.cached_property
    def verdicts(self) -> Mapping[str, Verdict]:
        """Return what scans and commands say of each requirement."""
        found = {name: self._verdict(name, severity) for name, severity in self._severities.items()}
        return found if self.manual else found | self.reviews.unlisted(self.standard, found)

    @functools.cached_property
    def tally(self) -> Tally:
        verdicts = Verdicts.of(self.standard, self.verdicts)
        return Tally.of(verdicts, self.reviews)

    @property
    def is_by_its_manual(self) -> bool:
        """Tell whether the manual is the STIG of the host's system, by which it was scanned."""
        return self.standard is Standard.STIG and not self.verdicts.keys().isdisjoint(self.rules)

    def status(self, name: str) -> Status:
        """Return the final status of a requirement, or of a rule that belongs to none."""
        verdict = self.verdicts.get(name)
        return self.reviews.status(name, verdict) if verdict else self.scanned(name)

    def in_manual(self, name: str) -> Requirement | None:
        return next(iter(self.manual.checked_by([name], ())), None) if self.manual else None

    def title(self, name: str) -> str:
        """Return DISA's title, or without the manual that of a rule."""
        known = self.in_manual(name) or self.verdicts.get(name) or self.rules[name][0].facts
        return text.printable(known.title)

    def category(self, name: str) -> str | None:
        """Return I, II or III, or None for what is no requirement of the STIG."""
        is_of_stig = self.standard is Standard.STIG and name in self.verdicts
        return category_of(self.verdicts[name].severity) if is_of_stig else None

    def v_number(self, name: str) -> str | None:
        if required := self.in_manual(name):
            return required.group_id
        rules = (rule for rule in self.rules.get(name, ()) if rule.facts.stig_ids == (name,))
        numbers = (other for rule in rules for other in rule.facts.other_names if other != name)
        return v_number(name) or next(numbers, None)

    def scanned(self, name: str) -> Status:
        """Return the requirement's status by the scans alone."""
        return status_by_scans(name, {rule.id: rule.result for rule in self.rules.get(name, ())})

    def deciding_rules(self, name: str) -> Sequence[RuleState]:
        """Return the requirement's failing rules, or all of its rules if none fails."""
        rules = self.rules.get(name, ())
        return [rule for rule in rules if rule.result is Result.FAIL] or rules

    def in_error(self) -> list[str]:
        """List the requirements that are Not Reviewed because a check ended in an error."""
        return [name for name in self.tally.not_reviewed if self._has_error(name)]

    def findings_elsewhere(self) -> list[str]:
        """List the open STIG IDs and the failing rules that are none of the requirements."""
        others = (name for name in self.rules if name not in self.verdicts)
        return [name for name in others if self.scanned(name) is Status.OPEN]

    def evidence(self, name: str) -> str:
        """Return the requirement's command with its output, unless a scan decides it."""
        is_undecided = self.scanned(name) is Status.NOT_REVIEWED
        return self.state.review_evidence.get(name, "") if is_undecided else ""

    @functools.cached_property
    def source(self) -> str:
        """Say which scan the results come from, and with what it was made."""
        state, run = self.state, self.scan.run
        said = [
            f"OpenSCAP with content {run.setup.content_version or 'of unknown version'}, "
            f"on {self.time:%Y-%m-%d at %H:%M} UTC, {marks.run_phrase(run.id)}"
        ]
        if state.last_inspection and state.benchmark_results():
            inspection = state.last_inspection.scan
            said.append(f"DISA's {inspection.name} ran beside it.")
            if inspection.skips_platform:
                said.append("Its platform check accepts only RHEL itself, and was left out.")
        if state.site.tailoring:
            said.append(f"The tailoring is {state.site.tailoring}.")
        if state.site.path:
            said.append(f"The site file is {PurePath(state.site.path).name}.")
        if state.unscanned:
            said.append(f"Fixes were undone since, by run {state.unscanned.id}.")
        return text.printable(" ".join([*said, self.remark]).strip())

    def _of_content(self) -> Iterator[RuleState]:
        for rule in map(self.state.rules.__getitem__, self.state.known_rules):
            is_in_standard = self.standard is Standard.STIG or rule.result != Result.NOT_SELECTED
            if rule.origin is RuleOrigin.CONTENT and is_in_standard:
                yield rule

    def _of_benchmark(self) -> Iterator[RuleState]:
        """Yield the benchmark's rules. After a scan without it, those that only it had failed."""
        if not (last := self.state.last_inspection) or self.standard is not Standard.STIG:
            return
        results = self.state.benchmark_results() or dict.fromkeys(last.failed_alone, Result.FAIL)
        for rule_id, result in results.items():
            rule = self.state.rules.get(rule_id) or RuleState(rule_id)
            facts = replace(rule.facts, stig_ids=(stig_id_of(rule_id),))
            if rule.result is Result.NOT_SELECTED:  # it is no finding of its own
                rule = RuleState(rule_id, result=result)
            yield replace(rule, facts=facts)

    def _requirements_of(self, rule: RuleState) -> Sequence[str]:
        """Name a rule's requirements. The manual decides, since the content's may be outdated."""
        facts = rule.facts
        if self.standard is Standard.CIS:
            return facts.cis_numbers
        if not self.manual:
            return still_in_use(facts.stig_ids, facts.rule_numbers)
        required = self.manual.checked_by(facts.stig_ids, facts.rule_numbers)
        return [one.stig_id for one in required] or facts.stig_ids

    @functools.cached_property
    def _severities(self) -> Mapping[str, str]:
        """Map every requirement to its severity.

        Without a manual they are those that the rules cite, and the rest of the built-in table if
        that is for this STIG.
        """
        if self.manual and self.standard is Standard.STIG:
            return {one.stig_id: one.severity for one in self.manual.requirements}
        cited = {
            name: next((s for s in CATEGORIES if any(r.facts.severity == s for r in rules)), "")
            for name, rules in self.rules.items()
            if name != rules[0].id
        }
        is_of_table = not cited.keys().isdisjoint(all_severities())
        return cited | dict(all_severities()) if is_of_table else cited

    def _has_error(self, name: str) -> bool:
        return any(rule.result.is_check_error for rule in self.rules.get(name, ()))

    def _verdict(self, name: str, severity: str) -> Verdict:
        review, evidence = manual_steps.reviews().get(name), self.evidence(name)
        titles = (rule.facts.title for rule in self.deciding_rules(name))
        verdict = Verdict(
            severity, self.scanned(name), next(titles, review.about if review else "")
        )
        if verdict.status is not Status.NOT_REVIEWED:
            return verdict
        decided = review.decide(evidence) if review and not self._has_error(name) else None
        is_final = decided is Status.OPEN and review and not review.allows_exception
        printed = evidence.partition("\n")[2].encode(errors="replace")
        return replace(
            verdict,
            status=decided or Status.NOT_REVIEWED,
            takes_answer=not is_final,
            evidence=hashlib.sha256(printed).hexdigest()[:EVIDENCE_DIGITS] if evidence else "",
        )
