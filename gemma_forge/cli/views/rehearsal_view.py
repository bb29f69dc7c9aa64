"""Show what `rehearse` has found: the rules by their outcome on the twin, and the workloads."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.cli.views import check_error_view, display, proposal_view
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage
from gemma_forge.record.outcome import Outcome
from gemma_forge.run.summary import Summary

_MOST_CLOSED = 12  # that are named for one reason; the JSON and the plan name them all


def show(summary: Summary, *, is_whole: bool) -> None:
    """Print the result. `is_whole` says that the ready fixes were rehearsed to the end."""
    console = Console(highlight=False)
    title = f"Rehearsal ({summary.mode}): {summary.status} after {summary.seconds:.0f} s"
    lines = ["The time was up before the ready fixes were rehearsed, so nothing is known of them."]
    if is_whole:
        lines = [*_show_rules(console, summary), _show_workloads(console, summary)]
    if summary.models:
        lines.append(display.model_line(summary))
    lines.append("Nothing was changed on the host.")
    console.print(Text(f"\n{title}", "bold"), Text(text.printable("\n".join(lines))), sep="\n")


def _show_rules(console: Console, summary: Summary) -> list[str]:
    """List the rules in groups, and return the lines that count them."""
    rules = summary.rules
    closed = [r for r, rule in rules.items() if rule.outcome is Outcome.FIXED]
    unrehearsed = [r for r, rule in rules.items() if rule.not_rehearsed]
    still_open = [r for r in rules if r not in closed and r not in unrehearsed]
    _section(console, "Closed on the twin", ((r, rules[r].reason) for r in closed), _MOST_CLOSED)
    _section(
        console,
        "Closed in another way, after a fix was left out",
        ((r, why) for r in closed for why in rules[r].left_out),
    )
    _section(console, "Not rehearsed", ((r, rules[r].reason) for r in unrehearsed))
    _section(console, "Still open", ((r, why) for r in still_open for why in rules[r].reasons))
    _section(console, "Not decided by the scanner", summary.without_a_check.items())
    check_error_view.show(console, summary.check_errors)
    proposal_view.show_all(console, summary)
    counted = f"{len(closed)} closed on the twin, {len(still_open)} still open"
    return [
        f"{summary.count_sentence}, on the twin",
        f"Findings: {summary.before['fail']} on the host, {summary.after['fail']} on the twin"
        + check_error_view.clause(summary.check_errors),
        f"Rules: {counted}, {len(unrehearsed)} not rehearsed",
    ]


def _show_workloads(console: Console, summary: Summary) -> str:
    """Count the covered workloads by kind, list the others, and return the line with the totals."""
    kinds = Counter(one.kind.value for one in summary.workloads if one.covered)
    if kinds:
        console.print("\nWorkloads tried on the twin", style="bold")
        counted = ", ".join(text.count(number, kind) for kind, number in kinds.items())
        hanging(console, Text("  "), Text(counted))
    missed = [(one.name, one.reason or "") for one in summary.workloads if not one.covered]
    _section(console, "Uncovered: these fail on the twin before any fix", missed)
    return coverage.tally(kinds.total(), len(missed))


def _section(
    console: Console, title: str, entries: Iterable[tuple[str, str]], most: int | None = None
) -> None:
    """Print each reason once, beneath the names that have it. Print nothing for no entries."""
    groups = coverage.by_reason(entries)
    if groups:
        console.print(f"\n{title}", style="bold")
    for reason, names in groups.items():
        hanging(console, Text("  "), _line(some(names, most or len(names))))
        hanging(console, Text("    "), _line(reason, "dim"))


def _line(words: str, style: str = "") -> Text:
    return Text(text.one_line(words), style)
