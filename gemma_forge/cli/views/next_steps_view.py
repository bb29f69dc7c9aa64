"""Show what to do next. It is the last thing that a run or a rehearsal prints."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.run.next_steps import Step


def show(steps: Sequence[Step]) -> None:
    """Number the steps. A command is not wrapped, so that it can be copied."""
    console = Console()
    if steps:
        console.print("\nWhat to do next", style="bold")
    for number, step in enumerate(steps, 1):
        words = Text(text.one_line(step.words), "bold red" if step.is_grave else "")
        hanging(console, Text(f"{number:2}. "), words)
        console.print(Text(f"      {text.printable(step.command)}", "cyan"), soft_wrap=True)
