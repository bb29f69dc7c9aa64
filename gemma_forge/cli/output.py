"""Print short messages. Text from hosts and models is wrapped in `Text`, so it is never markup."""

import contextlib
import json
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gemma_forge import text
from gemma_forge.errors import ForgeError
from gemma_forge.record.enums import Actor, RunStatus

ACTOR_STYLES = {
    Actor.ARCHITECT: "cyan",
    Actor.WORKER: "blue",
    Actor.AUDITOR: "magenta",
    Actor.POLICY: "cyan",
    Actor.PERSON: "bold green",
    Actor.INTERLOCK: "bold red",
    Actor.HARNESS: "dim",
}


def say(words: str) -> None:
    """Print a line on standard error, which leaves standard output to the result."""
    Console(stderr=True).print(Text(text.printable(words)), soft_wrap=True)


def warn(words: str) -> None:
    say(f"Warning: {words}")


def show_error(error: ForgeError) -> None:
    cause, cure = text.printable(error.cause), text.printable(error.cure)
    message = Text.assemble(("Error: ", "bold red"), cause, "\n", cure)
    Console(stderr=True).print(message, soft_wrap=True)


def hanging(console: Console, head: Text, body: Text) -> None:
    """Print a head and a body with a hanging indent. In a pipe they stay one line, for grep."""
    if not console.is_terminal:
        console.print(head + body, soft_wrap=True)
        return
    row = Table.grid()
    row.add_column(width=len(head), no_wrap=True)
    row.add_column(overflow="fold")
    row.add_row(head, body)
    console.print(row)


def row(label: str, words: str, style: str = "", width: int = 13) -> None:
    """Print a label and its text as one row of two columns."""
    head = Text(f"{label:<{width}} ", style or "bold")
    hanging(Console(), head, Text(text.one_line(words)))


@contextlib.contextmanager
def failure_as_json(as_json: bool) -> Iterator[None]:
    """Print a failure as JSON too, so that with --json standard output always holds an object."""
    try:
        yield
    except ForgeError as error:
        if as_json:
            print(json.dumps({"status": RunStatus.FAILED, "error": str(error)}))
        raise
