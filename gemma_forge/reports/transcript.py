"""Walk through a run's conversation, live or not, and write it as Markdown or JSON Lines."""

import json
import textwrap
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from gemma_forge import text
from gemma_forge.protocol.wording import some
from gemma_forge.record.enums import Actor, Ending, Kind
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.storage import liveness
from gemma_forge.reports.conversation import (
    Conversation,
    ConversationEntry,
    Filter,
    Iteration,
    RecordedCall,
)

FORMAT = 1
POLL_SECONDS = 0.5


@dataclass(frozen=True)
class TranscriptLine:
    """One entry of a transcript, with the iteration that it belongs to."""

    iteration: Iteration
    endings: list[Ending]
    entry: ConversationEntry
    is_first: bool  # of those shown in its iteration

    @property
    def heading(self) -> str:
        number = self.iteration.number
        return f"Iteration {number}" if number else "Set-up"

    @property
    def outcome(self) -> str:
        return ", then ".join(self.endings)


def lines(run: StoredRun, wanted: Filter, *, follow: bool = False) -> Iterator[TranscriptLine]:
    """Yield the entries that the filter admits. With `follow`, go on until the run has ended.

    An iteration that is still going on appears as soon as the filter admits it.
    """
    conversation, seen = Conversation(), dict[int, int]()
    while True:
        goes_on = follow and liveness.is_alive(run.state_dir, run.id)
        newest = len(conversation.iterations) - 1
        conversation.feed(run.events(after=conversation.last_id))
        states = run.change_states()
        for iteration in conversation.iterations[newest:]:
            if wanted.admits(iteration, states):
                shown = list(filter(wanted.shows, iteration.entries))
                for index in range(seen.get(iteration.number, 0), len(shown)):
                    yield TranscriptLine(
                        iteration, iteration.endings(states), shown[index], not index
                    )
                seen[iteration.number] = len(shown)
        if not goes_on:
            return
        time.sleep(POLL_SECONDS)


def format_argument(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_call(call: RecordedCall) -> str:
    """Write a call with one argument a line. A script keeps its own lines, indented."""
    parts = [call.name]
    for name, value in call.arguments.items():
        shown = format_argument(value)
        body = f"\n{textwrap.indent(shown, '    ')}" if "\n" in shown else f" {shown}"
        parts.append(f"  {name}:{body}")
    return "\n".join(parts)


def json_lines(run: StoredRun, found: Iterable[TranscriptLine], marking: str) -> Iterator[str]:
    for line in found:
        place = {"format": FORMAT, "run_id": run.id, "iteration": line.iteration.number}
        about = {"rules": line.iteration.rules, "outcomes": line.endings}
        marked = {"marking": marking} if marking else {}
        yield json.dumps(place | marked | about | to_jsonable_python(line.entry)) + "\n"


def markdown(run: StoredRun, found: Iterable[TranscriptLine], marking: str) -> Iterator[str]:
    """Yield the transcript as Markdown.

    Whatever a host or a model wrote is set as code, so that no renderer takes it for markup.
    """
    if marking:
        yield f"**{text.code_span(marking)}**\n\n"
    yield f"# Run {run.id}\n\nTarget {text.code_span(run.target)}, {run.mode}, {run.status}.\n"
    for line in found:
        if line.is_first:
            yield f"\n## {': '.join(filter(None, (line.heading, line.outcome)))}\n"
            if rules := line.iteration.rules:
                yield f"\n{text.count(len(rules), 'rule')}: {text.code_span(some(rules, 6))}\n"
        yield from (f"\n{block}\n" for block in _blocks(line.entry))


def _blocks(entry: ConversationEntry) -> Iterator[str]:
    if entry.is_reply:
        yield f"**{entry.actor.title()}**, turn {entry.turn} ({entry.cost})"
        if entry.reasoning:
            yield from ("Reasoning:", text.fenced(entry.reasoning))
        yield from map(text.fenced, filter(None, (entry.text, *map(format_call, entry.calls))))
        if entry.error:
            yield f"Not used: {text.code_span(entry.error)}"
        if entry.error and entry.raw_text:
            yield from ("The model wrote:", text.fenced(entry.raw_text))
    elif entry.is_result:
        yield f"{'**Refused**' if entry.kind is Kind.REFUSAL else 'Result'} ({entry.cost})"
        yield text.fenced(entry.text)
    elif entry.actor is Actor.INTERLOCK:
        yield f"> **INTERLOCK** (code, not an agent), {entry.kind}: {text.code_span(entry.text)}"
    else:
        yield f"*{entry.actor.title()}*, {entry.kind}: {text.code_span(entry.text)}"
