"""List a host's open requirements with their rules, sorted by what each one waits for."""

from collections.abc import Iterable
from enum import StrEnum

from pydantic import BaseModel

from gemma_forge import text
from gemma_forge.assessment.assessment import Assessment
from gemma_forge.protocol.results import Result
from gemma_forge.record.enums import Standard
from gemma_forge.record.outcome import Outcome, verdict_on
from gemma_forge.record.rule import RuleState
from gemma_forge.record.state import HostState
from gemma_forge.scap.products.rhel9 import applicability
from gemma_forge.site import manual_steps
from gemma_forge.site.answers import Status


class Wait(StrEnum):
    """What an open requirement waits for, in the order in which outputs list them."""

    SITE_VALUE = "site_value"
    DECISION = "decision"
    REBOOT = "reboot"
    REINSTALL = "reinstall"
    UNKNOWN = "unknown"

    @property
    def words(self) -> str:
        """Complete a sentence that begins with "it waits for"."""
        special = {Wait.SITE_VALUE: "a value from the site", Wait.UNKNOWN: "nothing that we know"}
        return special.get(self, f"a {self}")


# Of several rules' waits, a requirement gets the first of these.
_HARDEST_FIRST = (Wait.REINSTALL, Wait.SITE_VALUE, Wait.DECISION, Wait.UNKNOWN, Wait.REBOOT)


class OpenRule(BaseModel, frozen=True):
    id: str
    outcome: Outcome
    reason: str


class OpenRequirement(BaseModel, frozen=True):
    """One open requirement. The fields are keys of the JSON."""

    id: str  # its STIG ID, or its number in the CIS benchmark
    v_number: str | None
    category: str | None  # I, II or III
    title: str
    waits_for: Wait
    rules: list[OpenRule]  # those that fail
    reason: str | None  # why it is open, if no rule fails

    @property
    def label(self) -> str:
        return f"CAT {self.category}" if self.category else Standard.CIS


def listed(found: Assessment) -> list[OpenRequirement]:
    """Return the open requirements by what they wait for, and then the gravest first."""

    def place(one: OpenRequirement) -> tuple[object, ...]:
        return list(Wait).index(one.waits_for), one.category, [*map(_padded, one.id.split("."))]

    return sorted((described(found, name) for name in found.tally.open), key=place)


def by_wait(listed: Iterable[OpenRequirement]) -> dict[Wait, list[OpenRequirement]]:
    groups: dict[Wait, list[OpenRequirement]] = {}
    for one in listed:
        groups.setdefault(one.waits_for, []).append(one)
    return groups


def _padded(part: str) -> str:
    return part.zfill(4)


def described(found: Assessment, name: str) -> OpenRequirement:
    """Describe one requirement that is open."""
    failing = [rule for rule in found.rules.get(name, ()) if rule.result is Result.FAIL]
    wait, reason = _hardest(wait_of(rule, found.state) for rule in failing), None
    if not failing:
        wait, reason = _without_a_failing_rule(found, name)
    return OpenRequirement(
        id=name,
        v_number=found.v_number(name),
        category=found.category(name),
        title=found.title(name),
        waits_for=wait,
        rules=[_open_rule(rule) for rule in failing],
        reason=reason and text.printable(reason),
    )


def _open_rule(rule: RuleState) -> OpenRule:
    verdict = verdict_on(rule)
    return OpenRule(id=rule.id, outcome=verdict.outcome, reason=verdict.reason)


def _hardest(waits: Iterable[Wait]) -> Wait:
    return min(waits, key=_HARDEST_FIRST.index, default=Wait.UNKNOWN)


def wait_of(rule: RuleState, state: HostState) -> Wait:
    """Tell what a failing rule waits for."""
    selection, step = rule.selection, manual_steps.by_hand().get(rule.id)
    if step and step.needs_reinstall:
        return Wait.REINSTALL
    if selection.pending_reboot:
        return Wait.REBOOT
    if rule.granted or rule.taken_back or rule.refusals or rule.proposed:
        return Wait.DECISION
    if selection.wants_key and selection.wants_key not in state.site.facts:
        return Wait.SITE_VALUE
    if selection.lacks in state.rules and selection.lacks != rule.id:
        return wait_of(state.rules[selection.lacks], state)
    needs_a_person = step or selection.needs_person or selection.blocked or rule.conflict
    return Wait.DECISION if needs_a_person or _has_a_costly_fix(rule) else Wait.UNKNOWN


def _has_a_costly_fix(rule: RuleState) -> bool:
    """Tell whether the rule's last fix did harm, or went beyond the rule."""
    return bool(rule.harmful_at_boot) or any(
        change.harm or ((run := change.run_for(rule.id)) and run.overreach)
        for change in rule.tries[-1:]
    )


def _without_a_failing_rule(found: Assessment, name: str) -> tuple[Wait, str]:
    """Say why a requirement is open although none of its rules fails, and what it waits for."""
    if (chosen := found.reviews.by_hand.get(name)) and chosen.status is Status.OPEN:
        return Wait.DECISION, f"a person set it to Open in the checklist. {chosen.comment}".strip()
    if (answer := found.reviews.answers.get(name)) and answer.status is Status.OPEN:
        return Wait.DECISION, f"the site file answers that it is open: {answer.comment}"
    if not (applies := found.scanned(name) is Status.OPEN and applicability.of(name)):
        printed = text.one_line(found.evidence(name).partition("\n")[2])
        return Wait.DECISION, f"no rule fixes it, and the host prints: {text.shorten(printed, 60)}"
    reason = f"the content's check does not apply, and by DISA's text {applies.reason}"
    first = found.state.rules.get(applies.after)
    if first and first.result is Result.FAIL:
        why = verdict_on(first).reason
        return wait_of(first, found.state), f"{reason}; {first.id} comes first: {why}"
    return Wait(applies.waits_for), f"{reason}; {applies.what_to_do}"
