"""Show changes before they are made, for a dry run and for `--approve`."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.cli.views import check_error_view
from gemma_forge.protocol.wording import some
from gemma_forge.remediation.planning.plan import PlannedRule, Risk
from gemma_forge.run.check_errors import CheckErrors

_RISK_STYLES = {Risk.LOW: "green", Risk.MEDIUM: "yellow", Risk.HIGH: "bold red"}


def show(steps: Sequence[PlannedRule], on_host: int, errors: CheckErrors, count: str) -> None:
    """Print a dry run's plan. An overview comes first, since the scripts can fill 35,000 lines."""
    console = Console(highlight=False)
    console.print(count, style="bold", soft_wrap=True)
    console.print(_totals(steps, on_host, errors))
    check_error_view.show(console, errors)
    groups = [list(group) for _, group in groupby(steps, lambda step: step.change)]
    if groups:
        console.print()
    for group in groups:
        hanging(console, Text(f"{_title(group):<16}", "bold"), _outline(group))
    for group in groups:
        console.print(f"\n{_title(group)}: {text.count(len(group), 'rule')}", style="bold")
        for step in group:
            show_step(console, step)
            if step.script:
                show_script(console, step.script)


def _totals(steps: Sequence[PlannedRule], on_host: int, errors: CheckErrors) -> str:
    ready = [step for step in steps if step.script]
    changes = text.count(len({step.change for step in ready}), "change")
    risky, reboots = sum(s.risk is Risk.HIGH for s in ready), sum(s.needs_reboot for s in ready)
    findings = f"{text.count(on_host, 'finding')} on the host"
    findings += f", {len(steps)} in the selection" if len(steps) != on_host else ""
    lines = [
        f"Dry run: nothing was changed. {findings}: {len(ready)} with a fix, in {changes}; of "
        f"those, {risky} of high risk and {reboots} that need a reboot"
        f"{check_error_view.clause(errors)}.",
        "Installing packages can bring more findings, and the agents may choose other batches.",
        "Nothing was rehearsed. `gemma-forge rehearse` tries the fixes on a twin of the host.",
    ]
    if undoing := [step.rule for step in steps if step.undoes]:
        lines.append(f"These fixes would undo a kept one: {some(undoing, 6)}.")
    return text.printable("\n".join(lines))


def _title(group: Sequence[PlannedRule]) -> str:
    return f"Change {group[0].change}" if group[0].change else "No fix is ready"


def _outline(group: Sequence[PlannedRule]) -> Text:
    line = _line(some([step.rule for step in group], 1))
    ready = [step for step in group if step.script]
    if risky := sum(step.risk is Risk.HIGH for step in ready):
        line.append(
            f", {risky} of high risk" if ready[1:] else ", high risk", _RISK_STYLES[Risk.HIGH]
        )
    if any(step.needs_reboot for step in ready):
        line.append(", needs a reboot")
    return line


def show_step(console: Console, step: PlannedRule) -> None:
    facts = Text(f"{step.severity} severity, ")
    facts.append(f"{step.risk} risk", _RISK_STYLES[step.risk])
    facts.append(", needs a reboot" if step.needs_reboot else ", no reboot")
    names = Text.assemble((text.printable(step.rule), "bold"), f"  {' '.join(step.stig_ids)}")
    console.print(Text("  ") + names, soft_wrap=True)
    risk = f"Risk: {step.risk_reason}." if step.risk is Risk.HIGH else None
    for line in (step.title, facts, risk, step.note and f"Note: {step.note}"):
        if line:
            hanging(console, Text("    "), line if isinstance(line, Text) else _line(line))


def show_script(console: Console, script: str) -> None:
    for line in text.printable(script).strip("\n").split("\n"):
        console.print(Text.assemble(("    | ", "dim"), line), soft_wrap=True)


def _line(words: str) -> Text:
    return Text(text.one_line(words))
