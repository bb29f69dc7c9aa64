"""Print the results of `replay` and `eval`."""

from collections.abc import Callable, Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gemma_forge import text
from gemma_forge.reports.transcript import format_call
from gemma_forge.tuning.cases import Case
from gemma_forge.tuning.evaluation import Evaluation, Score
from gemma_forge.tuning.optimizer import Optimization
from gemma_forge.tuning.replay import Replay
from gemma_forge.tuning.replayer import Decision


def _plain(words: str, style: str = "") -> Text:
    return Text(text.printable(words), style)


def _decision(decision: Decision) -> str:
    return (
        "\n".join(map(format_call, decision.calls))
        or f"no call: {decision.error or decision.words}"
    )


def show_replay(result: Replay) -> None:
    console = Console()
    console.print(f"Run {result.run_id}, turn {result.turn}. The {result.role.title()} was told:")
    for line in text.shorten(result.situation, 500).splitlines():
        console.print(_plain(f"  {line}", "dim"))
    table = Table(box=box.SIMPLE_HEAD, expand=True, pad_edge=False)
    table.add_column(style="dim", no_wrap=True)
    for title in ("Recorded", "Replayed"):
        table.add_column(title, ratio=1, overflow="fold")
    rows: dict[str, Callable[[Decision], str]] = {
        "Model": lambda d: d.model,
        "Instructions": lambda d: d.instructions,
        "Reasoning": lambda d: d.reasoning,
        "Decision": _decision,
        "Cost": lambda d: f"{d.prompt_tokens} tokens in, {d.completion_tokens} out, {d.seconds} s",
    }
    for label, read in rows.items():
        cells = [read(d) if d else "no reply" for d in (result.recorded, result.replayed)]
        if any(cells):
            style = "bold" if label == "Decision" else ""
            table.add_row(label, *(_plain(cell, style) for cell in cells))
    console.print(table)
    before, now = result.recorded.calls if result.recorded else (), result.replayed.calls
    if [call.name for call in before] != [call.name for call in now]:
        console.print("The decisions differ.", style="bold yellow")
    else:
        console.print("The same decision." if before == now else "The same tool, in other words.")


def show_optimization(result: Optimization) -> None:
    console, table = Console(), Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("Role", "Right on `tune`", "Right on `test`", "Proposal"):
        table.add_column(title)
    for role in result.roles:
        scores = (
            f"{s.before} to {s.after}, of {s.cases}" if s else "not asked"
            for s in (role.tune, role.test)
        )
        table.add_row(role.role.title(), *scores, role.verdict)
    console.print(table)
    if folder := result.folder:
        told = f"Read the files in {folder}. To use them, set FORGE_INSTRUCTIONS_DIR={folder}"
        console.print(_plain(told, "bold"), soft_wrap=True)
    else:
        console.print("Nothing was written.", style="bold")


def show_evaluation(result: Evaluation, cases: Mapping[str, Case]) -> None:
    console = Console()
    tries = "1 try" if result.tries == 1 else f"{result.tries} tries"
    title = f"{text.count(len(cases), 'case')}, {tries} each, on {', '.join(result.models)}"
    console.print(_plain(title, "bold"))
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column()
    for score in result.scores:
        table.add_column(_plain(score.instructions), justify="right", overflow="fold")

    def row(label: str, read: Callable[[Score], str], style: str = "") -> None:
        table.add_row(_plain(label), *map(read, result.scores), style=style)

    for kind, number in result.cases.items():
        table.add_row(
            _plain(f"{kind} ({number})"), *(f"{s.by_kind[kind]:.0%}" for s in result.scores)
        )
    row("Right", lambda s: f"{s.right.value:.0%}", "bold")
    row("95% interval", lambda s: f"{s.right.low:.0%} to {s.right.high:.0%}")
    row("Tokens in, per decision", lambda s: f"{s.prompt_tokens:.0f}")
    row("Tokens out", lambda s: f"{s.completion_tokens:.0f}")
    row("Seconds", lambda s: f"{s.seconds:.1f}")
    console.print(table)
    first = result.scores[0]
    for name, decision in first.mistakes.items():
        made = text.shorten(" ".join(_decision(decision).split()), 70)
        wanted = " or ".join(cases[name].right)
        console.print(_plain(f"Wrong in {name}", "yellow") + _plain(f" (right: {wanted})", "dim"))
        console.print(_plain(f"  {made}"), soft_wrap=True)
    if gain := result.gain:
        verdict = "not shown to differ"
        if gain.low > 0:
            verdict = "better"
        elif gain.high < 0:
            verdict = "worse"
        points = f"{100 * gain.value:+.0f} points ({100 * gain.low:+.0f} to {100 * gain.high:+.0f})"
        against = f"{first.instructions} against {result.scores[1].instructions}"
        console.print(_plain(f"\n{against}: {points}, {verdict}.", "bold"))
