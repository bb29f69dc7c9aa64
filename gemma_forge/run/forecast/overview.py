"""Answer a change board's first questions about a plan. The page and the terminal show this."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage
from gemma_forge.record.enums import Standard
from gemma_forge.remediation.planning.plan import Risk
from gemma_forge.run.forecast.model import Activation, ChangeForecast, EditedFile, Forecast, Waiting
from gemma_forge.run.saved_plan import SavedPlan

_MOST_NAMED = 3
_UNDO = "takes the run back. A change that does harm is reverted at once."


@dataclass(frozen=True)
class Answer:
    """One line of the overview."""

    topic: str
    lead: str  # the answer itself
    detail: str = ""
    is_warning: bool = False

    @property
    def anchor(self) -> str:
        """Return the id of the page's section that says more."""
        return self.topic.lower().replace(" ", "-")


def answers(plan: SavedPlan) -> list[Answer]:
    forecast = plan.forecast
    return [
        _changes(plan, forecast),
        _reboot(plan, forecast),
        _risks(forecast),
        _left_out(plan, forecast),
        _not_rehearsed(plan),
        _stays_open(plan),
        Answer("Back out", "gemma-forge undo", _UNDO),
    ]


def outline_of(change: ChangeForecast, plan: SavedPlan) -> str:
    """Sum up one change, as in "4 fixes, 1 not rehearsed; edits 2 files"."""
    rule_ids = {step.rule for step in plan.steps if step.change == change.number}
    size = text.count(len(rule_ids), "fix")
    if untried := rule_ids.intersection(plan.rehearsal.not_rehearsed if plan.rehearsal else ()):
        size += ", not rehearsed" if untried == rule_ids else f", {len(untried)} not rehearsed"
    said = [size, _effects([change]), _service_moves([change])]
    if change.effects and rule_ids <= {*change.effects.not_needed}:
        said.append("an earlier change makes it needless")
    if dropped := rule_ids.intersection(plan.forecast.refused):
        said.append(f"the run will drop {'it' if dropped == rule_ids else len(dropped)}")
    return "; ".join(filter(None, said))


def need_of(waiting: Waiting) -> str:
    """Say what a fix still needs, as in "needs a restart of rsyslog"."""
    verb = "may need" if waiting.needs is Activation.UNKNOWN else "needs"
    what = f"a restart of {_services([waiting.service])}" if waiting.service else "a reboot"
    return f"{verb} {what}"


def _effects(changes: Sequence[ChangeForecast]) -> str:
    """Sum up some changes, as in "installs 2 packages, edits 5 files, adds 1". It may be empty."""
    seen = [change.effects for change in changes if change.effects]
    installed = {name for change in changes for name in change.to_install}
    installed.update(name for one in seen for name in one.installed)
    removed = {name for change in changes for name in change.to_remove}
    removed.update(name for one in seen for name in one.removed)
    # A file counts once, by the first change that writes it.
    files = {file.path: file for one in reversed(seen) for file in one.files}
    verbs = Counter(map(_verb, files.values()))
    counted = [
        ("installs", len(installed), "package"),
        ("removes", len(removed), "package"),
        *((verb, verbs[verb], "file") for verb in ("edits", "adds", "deletes")),
    ]
    said, last_noun = [], None
    for verb, number, noun in (one for one in counted if one[1]):
        said.append(f"{verb} {number if noun == last_noun else text.count(number, noun)}")
        last_noun = noun
    return ", ".join(said)


def _service_moves(changes: Sequence[ChangeForecast]) -> str:
    """Say what some changes do to running services and to the firewall. It may be empty."""
    seen = [change.effects for change in changes if change.effects]
    units = {
        "restarts": [unit for one in seen for unit in one.restarted],
        "stops": [unit for one in seen for unit in one.stopped],
        "starts": [unit for one in seen for unit in one.started],
    }
    said = [f"{verb} {_services(names)}" for verb, names in units.items() if names]
    if any(one.changes_firewall for one in seen):
        said.append("changes the firewall")
    return "; ".join(said)


def _verb(file: EditedFile) -> str:
    if file.diff and not file.diff.old_access:
        return "adds"
    return "deletes" if file.diff and not file.diff.new_access else "edits"


def _services(units: Iterable[str]) -> str:
    names = (unit.removesuffix(".service").removesuffix(".socket") for unit in units)
    return some(list(dict.fromkeys(names)), _MOST_NAMED)


def _sentences(*parts: str) -> str:
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts if part)


def _changes(plan: SavedPlan, forecast: Forecast) -> Answer:
    changes = forecast.changes
    if not changes:
        return Answer("Changes", "None.", "No fix is ready for this host.")
    size = f"{text.count(len(plan.scripts), 'fix')} in {text.count(len(changes), 'change')}"
    effects, unseen = _effects(changes), sum(not change.effects for change in changes)
    unknown = ""
    if unseen == len(changes):
        unknown = "which files they edit is unknown, and packages may bring others"
    elif unseen:
        unknown = f"the files of {text.count(unseen, 'change')} are unknown"
    elif any(change.to_install for change in changes):
        unknown = "packages that the twin could not fetch may bring others"
    lead, rest = (effects, size) if effects else (size, "")
    detail = _sentences(rest, _service_moves(changes), unknown)
    return Answer("Changes", _sentences(lead), detail, is_warning=bool(unseen))


def _reboot(plan: SavedPlan, forecast: Forecast) -> Answer:
    needs = Counter(one.needs for one in forecast.waiting)
    restarts = (one for one in forecast.waiting if one.needs is Activation.RESTART)
    services = _services(one.service for one in restarts if one.service)
    restart = f"{text.count(needs[Activation.RESTART], 'fix')} to take effect"
    said = []
    if needs[Activation.REBOOT]:
        said.append(f"needed for {text.count(needs[Activation.REBOOT], 'fix')} to take effect")
        if services:
            said.append(f"for {needs[Activation.RESTART]} more, a restart of {services} is enough")
    elif services:
        said += [f"none, but a restart of {services}", f"that is needed for {restart}"]
    else:
        said.append("none is expected, and no restart of a service")
    if unknown := needs[Activation.UNKNOWN]:
        said[0] = said[0] if len(needs) > 1 else "unknown"
        said.append(f"{text.count(unknown, 'fix')} may need a reboot or a restart")
    if plan.scripts and not any(change.effects for change in forecast.changes):
        said.append("no twin has shown this")
    if needs and forecast.why_no_boot_guard:
        said.append("a failed boot would need a person at the console")
    return Answer("Reboot", _sentences(said[0]), _sentences(*said[1:]), is_warning=bool(needs))


def _risks(forecast: Forecast) -> Answer:
    high = [risk for risk in forecast.risks if risk.level is Risk.HIGH]
    if not high:
        return Answer("Risks", "No high risk is known.")
    lead = f"{text.count(len(high), 'high risk')}{', such as' if high[1:] else ''}:"
    return Answer("Risks", lead, f"{high[0].harm}.", is_warning=True)


def _left_out(plan: SavedPlan, forecast: Forecast) -> Answer:
    if not plan.rehearsal:
        return Answer(
            "Left out", "Unknown.", "No twin has shown which fixes break the host's work."
        )
    dropped = ""
    if forecast.refused:
        fixes, names = text.count(len(forecast.refused), "fix"), some(list(forecast.refused), 2)
        dropped = f"the run will drop {fixes} for a side effect: {names}"
    if not (left_out := plan.rehearsal.left_out):
        detail = _sentences("no fix broke a workload on the twin", dropped)
        return Answer("Left out", "Nothing.", detail)
    lead = f"{text.count(len(left_out), 'fix')} that failed on the twin."
    broken = f"broken there: {some(forecast.broken, 2)}" if forecast.broken else ""
    return Answer("Left out", lead, _sentences(broken, dropped), is_warning=True)


def _not_rehearsed(plan: SavedPlan) -> Answer:
    if not (rehearsal := plan.rehearsal):
        cure = "To try the fixes on a twin of the host, use gemma-forge rehearse."
        return Answer("Not rehearsed", "Nothing was rehearsed.", cure, is_warning=True)
    missed, uncovered = len(rehearsal.not_rehearsed), len(rehearsal.uncovered)
    lead = f"{missed} of {text.count(len(plan.scripts), 'fix')}." if missed else "No fix."
    tally = coverage.tally(rehearsal.tried, uncovered)
    return Answer("Not rehearsed", lead, tally, is_warning=bool(missed or uncovered))


def _stays_open(plan: SavedPlan) -> Answer:
    left, is_stig = plan.left_open, plan.standard is Standard.STIG
    categories = Counter(one.category for one in left)
    noun = "requirement" if is_stig else "recommendation"
    lead = f"{len(left)} of {text.count(len(plan.open_requirements), f'open {noun}')}"
    if is_stig and left:
        lead += ": " + ", ".join(f"{categories[name]} CAT {name}" for name in ("I", "II", "III"))
    said = ["more, if a fix fails on the host" if plan.scripts else ""]
    if plan.check_errors:
        said.append(f"{text.count(len(plan.check_errors), 'rule')} could not be checked")
    is_grave = bool(categories["I"] or plan.check_errors)
    return Answer("Stays open", f"{lead}.", _sentences(*said), is_warning=is_grave)
