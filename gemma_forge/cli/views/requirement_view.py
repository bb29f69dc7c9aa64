"""Show requirements on the terminal: a run's open ones with their rules, and the one of `show`."""

import textwrap
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.assessment.open_requirements import OpenRequirement, by_wait
from gemma_forge.cli.output import hanging
from gemma_forge.reports.dossier import Dossier
from gemma_forge.run.summary import Summary

LISTED = 40  # of each group
_REASON_TOKENS = 400


def show_open(console: Console, summary: Summary) -> None:
    """Print the count, and the open requirements by what they wait for, each above its rules.

    After a run on a part of the profile, only those of that part and of CAT I are listed.
    """
    console.print(Text(f"\n{summary.count_sentence}", "bold"), soft_wrap=True)
    if summary.selection:
        console.print("Listed are those of this run's selection, and those of CAT I.", style="dim")
    unshown = dict.fromkeys(summary.open_rules)

    def show_rules(rule_ids: Iterable[str]) -> None:
        for rule_id in rule_ids:
            rule = summary.rules.get(rule_id)
            outcome = f"  {rule.outcome}" if rule else ""
            console.print(Text.assemble("    ", text.one_line(rule_id), (outcome, "yellow")))
            if rule and rule_id in unshown:
                del unshown[rule_id]
                _show_reasons(console, rule.reasons)

    listed = [one for one in summary.open_requirements if _concerns(one, summary)]
    for wait, group in by_wait(listed).items():
        console.print(f"\nStill open, waiting for {wait.words}: {len(group)}", style="bold")
        for one in group[:LISTED]:
            hanging(console, Text("  ") + _heading(one), Text(text.one_line(one.title)))
            show_rules(rule.id for rule in one.rules)
            _show_reasons(console, filter(None, [one.reason]))
        _show_rest(console, len(group))
    in_one = {rule.id for one in listed for rule in one.rules}
    if others := [rule_id for rule_id in unshown if rule_id not in in_one]:
        console.print("\nStill open, but in no open requirement", style="bold")
        show_rules(others[:LISTED])
        _show_rest(console, len(others))


def _heading(one: OpenRequirement) -> Text:
    label = (f"{one.label:<7}", "bold red" if one.category == "I" else "")
    return Text.assemble(label, f"  {text.one_line(one.id)}  ")


def _concerns(one: OpenRequirement, summary: Summary) -> bool:
    is_selected = any(rule.id in summary.rules for rule in one.rules)
    return not summary.selection or is_selected or one.category == "I"


def _show_reasons(console: Console, reasons: Iterable[str]) -> None:
    for reason in reasons:
        words = text.shorten(text.one_line(reason), _REASON_TOKENS)
        for line in textwrap.wrap(words, console.width - 6):
            console.print(Text(f"      {line}", "dim"))


def _show_rest(console: Console, total: int) -> None:
    if total > LISTED:
        console.print(f"  and {total - LISTED} more, in the report and in --json")


def show_dossier(console: Console, dossier: Dossier) -> None:
    names = (dossier.id, dossier.v_number, dossier.category and f"CAT {dossier.category}")
    console.print(Text(text.one_line("  ".join(filter(None, names))), "bold"))
    waiting = f", waiting for {dossier.waits_for.words}" if dossier.waits_for else ""
    status = dossier.status.replace("_", " ")
    for line in (dossier.title, f"On {dossier.host_name}: {status}{waiting}."):
        hanging(console, Text(""), Text(text.one_line(line)))
    history = (f"{step.time:%Y-%m-%d %H:%M}  {step.rule}: {step.what}" for step in dossier.history)
    sections = {
        "Requires": dossier.description,
        "DISA's check": dossier.check,
        "DISA's fix": dossier.fix,
        "State": dossier.comments,
        "Evidence": dossier.evidence,
        "History, in UTC": "\n".join(history),
    }
    for title, words in sections.items():
        if words:
            console.print(f"\n{title}", style="bold")
            for line in text.printable(words).splitlines():
                hanging(console, Text("  "), Text(line))
