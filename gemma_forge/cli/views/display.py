"""Show the summary of a run that has ended."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.cli.views import check_error_view, proposal_view, requirement_view
from gemma_forge.protocol.conventions import COPY_DAYS
from gemma_forge.protocol.messages.changes import Notice
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage
from gemma_forge.record.outcome import Outcome
from gemma_forge.remediation.change.notices import by_reason
from gemma_forge.run.summary import Summary

LISTED_RULES = 40
_ABOUT_LEFT_OUT = (
    "To have a fix that failed on the twin all the same, list its rule under `fix_anyway` in the "
    "site file. To leave the rule open, waive it."
)


def _line(words: str, tokens: int = 200) -> str:
    return text.shorten(text.one_line(words), tokens)


def show_summary(summary: Summary) -> None:
    console = Console()
    requirement_view.show_open(console, summary)
    if any(rule.left_out and not rule.proposal for rule in summary.open_rules.values()):
        hanging(console, Text("  "), Text(_ABOUT_LEFT_OUT))
    check_error_view.show(console, summary.check_errors)
    if unchecked := summary.without_a_check:
        console.print("\nNot decided by the scanner", style="bold")
    for why in dict.fromkeys(unchecked.values()):
        alike = [rule_id for rule_id, said in unchecked.items() if said == why]
        console.print(*(Text(f"  {_line(r)}") for r in alike[:LISTED_RULES]), sep="\n")
        console.print(Text(f"    {why}", "dim"))
    _show_site_lines(console, summary)
    _show_rehearsal(console, summary)
    _show_copies(console, summary.copies)
    proposal_view.show_all(console, summary)
    if summary.needs_site:
        console.print("\nWaiting for a key of the site file", style="bold")
    for key, rule_ids in summary.needs_site.items():
        hanging(console, Text(f"  {key}  ", "yellow"), Text(some(rule_ids, 4), "dim"))
    outcomes = Counter(rule.outcome.replace("_", " ") for rule in summary.rules.values())
    counted = [f"{number} {name}" for name, number in outcomes.most_common()]
    if in_error := sum(
        r not in summary.rules for r in summary.check_errors.keys() & summary.unchecked
    ):
        counted.append(f"{in_error} that could not be checked")
    findings = f"{summary.before['fail']} before, {summary.after['fail']} after"
    lines = [
        f"Findings on the host: {findings}{check_error_view.clause(summary.check_errors)}",
        f"Rules: {', '.join(counted) or 'none to fix'}",
    ]
    if selected := summary.selection:
        lines.insert(1, f"In the selection: {selected.before} before, {selected.after} after")
    if summary.not_in_force:
        more = text.count(len(summary.not_in_force), "rule")
        lines.insert(1, f"Findings too, since the scanner passes what is not in force: {more}")
    lines = [summary.count_sentence, *lines, _workloads(summary)]
    if summary.units_down:
        lines.append(f"Units that are down: {some(summary.units_down, 8)}")
    if summary.models:
        lines.append(model_line(summary))
    title = f"Run {summary.run_id} ({summary.mode}): {summary.status} after {summary.seconds:.0f} s"
    console.print(Text(f"\n{title}", "bold"), Text(text.printable("\n".join(lines))), sep="\n")


def model_line(summary: Summary) -> str:
    """Name the run's models, and count their calls and tokens."""
    names, tokens = ", ".join(dict.fromkeys(summary.models.values())), summary.tokens
    return (
        f"Model: {names}; {summary.model_calls} calls, "
        f"{tokens.prompt} prompt and {tokens.completion} completion tokens"
    )


def _show_reason(console: Console, reason: str) -> None:
    for line in textwrap.wrap(_line(reason, 400), console.width - 4):
        console.print(Text(f"    {line}", "dim"))


def _workloads(summary: Summary) -> str:
    if not summary.workloads:
        return coverage.nothing_rehearsed(summary.rehearsal)
    tried = sum(one.covered for one in summary.workloads)
    return coverage.tally(tried, len(summary.workloads) - tried)


def _show_site_lines(console: Console, summary: Summary) -> None:
    """List what the kept fixes took of the site's, once even if several rules share a script."""
    taken = {said: r for r, rule in reversed(summary.rules.items()) for said in rule.site_lines}
    entries = [(rule_id, f"Its fix {said}.") for said, rule_id in reversed(taken.items())]
    _show_list(console, "The site's lines that gave way, and that `undo` brings back", entries)


def _show_rehearsal(console: Console, summary: Summary) -> None:
    """List what the twin could not show, and the left-out fixes of rules that were fixed anyway."""
    fixed = {r: s for r, s in summary.rules.items() if s.outcome is Outcome.FIXED}
    replaced = [(rule_id, why) for rule_id, rule in fixed.items() for why in rule.left_out]
    _show_list(console, "Fixed in another way, after a fix was left out", replaced)
    missed = [(one.name, one.reason or "") for one in summary.workloads if not one.covered]
    _show_list(console, "Uncovered: these fail on the twin before any fix", missed)
    if summary.rehearsal:  # if not, one line at the end says it of all fixes
        groups = coverage.by_reason((r, rule.not_rehearsed) for r, rule in summary.rules.items())
        marked = [(some(rule_ids, 2), why) for why, rule_ids in groups.items()]
        _show_list(console, "Kept, but not rehearsed", marked)


def _show_list(console: Console, title: str, entries: Sequence[tuple[str, str]]) -> None:
    """Print names with their reasons under a title, or nothing if there are none."""
    if entries:
        console.print(f"\n{title}", style="bold")
    for name, reason in entries[:LISTED_RULES]:
        console.print(Text(f"  {_line(name)}"))
        _show_reason(console, reason)
    if len(entries) > LISTED_RULES:
        console.print(f"  and {len(entries) - LISTED_RULES} more, in the report and in --json")


def _show_copies(console: Console, notices: Sequence[Notice]) -> None:
    """List the files in which a restore met what may be someone else's work, by reason."""
    if notices:
        console.print("\nWhat may be someone else's work", style="bold")
    for reason, group in by_reason(dict.fromkeys(notices)).items():
        lead = f"For each of these {len(group)}" if group[1:] else "For this one"
        for line in textwrap.wrap(f"{lead}: {reason}.", console.width - 2):
            console.print(Text(f"  {line}", "dim"))
        for notice in group[:LISTED_RULES]:
            console.print(Text(f"    {notice.path}"), soft_wrap=True)
            if notice.copy:
                console.print(Text(f"      copy: {notice.copy}"), soft_wrap=True)
        if len(group) > LISTED_RULES:
            console.print(f"    and {len(group) - LISTED_RULES} more, in the report and in --json")
    if any(notice.copy for notice in notices):
        console.print(f"  The copies stay on the host for {COPY_DAYS} days.")
