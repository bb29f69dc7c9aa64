"""What a person can do next about a rule that is not fixed."""

import shlex
from dataclasses import dataclass, replace

from gemma_forge.protocol.results import Result
from gemma_forge.record import waiver_draft
from gemma_forge.record.blame import local_obstacle
from gemma_forge.record.change_text import observed_failure
from gemma_forge.record.outcome import NO_VERDICT, Outcome, verdict_on
from gemma_forge.record.rule import RuleState
from gemma_forge.scap.content.origin import RuleOrigin
from gemma_forge.site import manual_steps

_ABOUT_A_DRAFT = (
    "Its fix would end work that the host does. Mend what the reason names, or accept that and "
    "list the rule under fix_anyway in the site file. Then run:"
)


@dataclass(frozen=True)
class NextStep:
    """A sentence of advice, a command to go with it, and the waiver that is the alternative."""

    words: str
    command: str = ""
    waiver: str = ""  # an entry for the waiver file


def for_rule(rule: RuleState, host_name: str) -> NextStep | None:
    """Return the advice for a rule, or None if nothing is left to do."""
    step = _towards_a_fix(rule, host_name)
    if step and rule.result is Result.FAIL and not rule.selection.pending_reboot:
        return replace(step, waiver=waiver_draft.for_open_rule(rule, host_name))
    return step


def _towards_a_fix(rule: RuleState, host_name: str) -> NextStep | None:
    outcome, selection = verdict_on(rule).outcome, rule.selection
    again = f"gemma-forge remediate --rule {shlex.quote(rule.id)}"
    if rule.check_error and rule.check_error.places:
        return NextStep(
            "Mend the lines that the reason names, so that it is checked. Then run:", again
        )
    if rule.result in NO_VERDICT:
        return NextStep("Check it by hand, and enter the result in the checklist.")
    if outcome is Outcome.REVERTED and rule.result is Result.PASS:
        return NextStep("Look at what the reverted change has left, and keep or remove it by hand.")
    if rule.result is not Result.FAIL:
        return None
    if rule.waiver:
        return NextStep(
            f"Nothing until {rule.waiver.expires}. Then renew the waiver, or run:", again
        )
    if outcome is Outcome.PENDING_REBOOT:
        return NextStep("Reboot the host, and then scan it:", "gemma-forge drift")
    if rule.proposed:
        return NextStep("Read the proposal above. To accept it:", rule.proposed.command_to_apply)
    if rule.taken_back:
        return NextStep("Its fix stays away until you run:", again)
    if waiver_draft.for_rule(rule, host_name):
        return NextStep(_ABOUT_A_DRAFT, again)
    if rule.refusals:
        words = "A person has declined its fix. To be asked again:"
        return NextStep(words, f"{again} --approve")
    if (step := manual_steps.by_hand().get(rule.id)) and not selection.wants_key:
        return NextStep(step.words, step.text.strip())
    if selection.wants_key:
        words = f"Set {selection.wants_key} in the site file, which `gemma-forge init` writes."
        return NextStep(f"{words} Then run:", again)
    if selection.blocked and rule.origin is RuleOrigin.BENCHMARK:
        return NextStep("Stop leaving out the content's rule for this requirement.")
    if selection.blocked:
        return NextStep("Set up the other way to log in that the reason names. Then run:", again)
    if selection.lacks:
        return NextStep(f"Close {selection.lacks} first. Then run:", again)
    if selection.needs_person:
        return NextStep("No script can close it here. Fix it by hand, and run:", again)
    if rule.left_out:
        return NextStep(
            "A rehearsal has kept its fix from the host. Mend what the reason names, or accept it "
            "and list the rule under fix_anyway in the site file. Then run:",
            again,
        )
    if rule.not_in_force or any(local_obstacle(change, rule.id) for change in rule.tries[-1:]):
        words = "Edit the line that the reason names by hand, or have the agents try:"
        return NextStep(words, again)
    harmful = (
        c.key in rule.harmful_at_boot or (c.harm and observed_failure(c, rule.id))
        for c in rule.tries
    )
    if any(harmful):
        words = (
            "Make the change by hand in a way that spares what it broke, or have the agents try:"
        )
        return NextStep(words, again)
    if outcome in (Outcome.UNDONE, Outcome.NOT_ATTEMPTED):
        renew = "Renew its waiver, or fix it:" if rule.ended_waiver else "To fix it:"
        return NextStep(renew, again)
    return NextStep("Make the setting above by hand, or have the agents try:", again)
