"""Print a run's conversation on a terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import ACTOR_STYLES, hanging
from gemma_forge.protocol.wording import some
from gemma_forge.record.enums import Actor, Ending, Kind
from gemma_forge.record.reading import StoredRun
from gemma_forge.reports.conversation import ConversationEntry
from gemma_forge.reports.transcript import TranscriptLine, format_call

_WIDTH = 11


def show(run: StoredRun, lines: Iterable[TranscriptLine], marking: str, console: Console) -> None:
    if marking:
        console.print(Text(text.one_line(marking), "bold"))
    title = f"Run {run.id} on {run.target} ({run.mode}): {run.status}"
    console.print(Text(text.printable(title), "bold"), soft_wrap=True)
    for line in lines:
        if line.is_first:
            _heading(line, console)
        _entry(line.entry, console)


def _heading(line: TranscriptLine, console: Console) -> None:
    tone = "green" if Ending.KEPT in line.endings else "yellow"
    rules = text.printable(some(line.iteration.rules, 2))
    parts = (Text(line.heading, "bold underline"), Text(line.outcome, tone), Text(rules))
    console.print(Text("\n") + Text("  ").join(filter(None, parts)), soft_wrap=True)


def _entry(entry: ConversationEntry, console: Console) -> None:
    def row(head: Text, words: str, style: str = "", mark: str = "") -> None:
        """Print text indented and marked on every line, so that it cannot pose as a speaker."""
        for part in text.printable(words).splitlines():
            head.truncate(_WIDTH, pad=True)
            hanging(console, head + Text(mark, "dim"), Text(part, style))
            head = Text()

    speaker = Text.assemble((entry.actor, ACTOR_STYLES[entry.actor]))
    if entry.is_reply:
        row(speaker, f"turn {entry.turn}, {entry.cost}", "dim")
        row(Text("  thinks", "dim"), entry.reasoning, "italic dim")
        row(Text("  says", "dim"), entry.text)
        for call in entry.calls:
            row(Text("  calls", "dim"), format_call(call), "bold")
        row(Text("  not used", "yellow"), entry.error or "", "yellow")
        if entry.error and entry.raw_text:
            row(Text("  wrote", "dim"), entry.raw_text, "dim")
    elif entry.is_result:
        tone = "yellow" if entry.kind is Kind.REFUSAL else ""
        row(Text(f"  {entry.cost}", "dim"), entry.text, tone, "| ")
    elif entry.actor is Actor.INTERLOCK:
        speaker = Text.assemble(("INTERLOCK", "bold red reverse"))
        row(speaker, f"{entry.kind}, by code and not by an agent: {entry.text}", "red")
    else:
        row(speaker, entry.text if entry.kind is Kind.NOTE else f"{entry.kind}: {entry.text}")
