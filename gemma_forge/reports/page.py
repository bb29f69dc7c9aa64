"""The report: one HTML file that needs no network."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import chain

import jinja2
from markupsafe import Markup

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.record.events import Kind, Phase
from gemma_forge.record.past import UNDO
from gemma_forge.record.reading import StoredEvent, StoredRun, all_runs, latest
from gemma_forge.remediation import notices
from gemma_forge.remediation.change import read_changes
from gemma_forge.remediation.scope import Scope
from gemma_forge.reports import condition, plot, stories, transcript
from gemma_forge.reports.conversation import AGENTS, Conversation, Entry
from gemma_forge.reports.overview import Overview, duration
from gemma_forge.reports.stories import SEVERITIES, Story
from gemma_forge.target.helper.copies import KEPT_DAYS
from gemma_forge.target.replies import Notice


@dataclass(frozen=True)
class Usage:
    role: str
    calls: int
    prompt: int
    cached: int
    completion: int


def render(run: StoredRun) -> str:
    if run.mode == UNDO:
        raise UsageError(
            f"Run {run.id} is an undo, which has no report.",
            "The report of the run that it took back says so.",
        )
    events = run.events()
    changes = read_changes(run.changes())
    told, overview = stories.tell(run, events, changes), Overview.of(run, events)
    iterations = Conversation(events).iterations
    entries = [entry for iteration in iterations for entry in iteration.entries]
    script = _asset("report.js")
    template = _environment().get_template("report.html")
    return template.render(
        run=overview,
        scope=str(Scope.recorded(latest(events, Kind.OPTIONS))),
        profile=latest(events, Kind.START).get("profile"),
        instructions=latest(events, Kind.INSTRUCTIONS).get("roles", {}),
        condition=condition.of_host(run, events, changes),
        warnings=condition.warnings(events),
        copies=_copies(run, events),
        kept_days=KEPT_DAYS,
        severities=_by_severity(told),
        stories=told,
        changes=changes,
        iterations=[iteration for iteration in iterations if iteration.rules],
        iteration_of={number: i.number for i in iterations for number in i.changes},
        deferral_of={rule: i.number for i in iterations if i.deferred for rule in i.rules},
        plot=plot.of(events),
        phases=_phases(events, entries, overview.seconds),
        usage=_usage(entries),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _copies(run: StoredRun, events: Sequence[StoredEvent]) -> list[Notice]:
    """An undo has no report, so its notices stand in that of the run which it took back."""
    undos = set(run.undone_rules().values())
    later = (other.events() for other in all_runs(run.state_dir) if other.id in undos)
    return notices.recorded(chain(events, *later))


def _environment() -> jinja2.Environment:
    def printable(value: object) -> object:
        return text.printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": duration,
        "of": text.count,
        "some": text.some,
        "spelled": transcript.spelled,
        "number": "{:,}".format,
        "sentence": lambda words: words[:1].upper() + words[1:],
        "plain": lambda name: str(name).replace("_", " "),
    }
    return environment


def _asset(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text("utf-8")


def _by_severity(told: Sequence[Story]) -> dict[str, tuple[int, int]]:
    before = Counter(story.severity for story in told if story.failed_before)
    after = Counter(story.severity for story in told if story.fails_now)
    return {name: (before[name], after[name]) for name in SEVERITIES if before[name] + after[name]}


def _phases(
    events: Sequence[StoredEvent], entries: Iterable[Entry], seconds: float
) -> list[tuple[str, float]]:
    """Largest first. A run that crashed has only the model's time."""
    spent: Counter[str] = Counter()
    for event in (event for event in events if event.kind is Kind.TIME):
        spent.update(event.data["seconds"])
    phases: dict[str, float] = dict(spent)
    phases[Phase.MODEL.value] = sum(entry.seconds or 0 for entry in entries if entry.is_reply)
    rest = ("everything else", seconds - sum(phases.values()))
    listed = [*sorted(phases.items(), key=lambda phase: -phase[1]), rest]
    return [(name, taken) for name, taken in listed if taken >= 0.5]


def _usage(entries: Sequence[Entry]) -> list[Usage]:
    by_role = {role: [e for e in entries if e.is_reply and e.actor is role] for role in AGENTS}
    return [
        Usage(
            role,
            len(replies),
            sum(reply.prompt_tokens for reply in replies),
            sum(reply.cached_tokens for reply in replies),
            sum(reply.completion_tokens for reply in replies),
        )
        for role, replies in by_role.items()
        if replies
    ]
