"""Show changes before they are made: for a dry run, a saved plan and `--approve`."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.cli.views import check_error_view
from gemma_forge.protocol.wording import some
from gemma_forge.remediation.planning.plan import PlannedRule, Risk
from gemma_forge.run.forecast import overview
from gemma_forge.run.forecast.model import ChangeForecast, HostRisk
from gemma_forge.run.saved_plan import SavedPlan

_RISK_STYLES = {Risk.LOW: "", Risk.MEDIUM: "yellow", Risk.HIGH: "bold red"}
_TOPIC_WIDTH = 15


def show(plan: SavedPlan, on_host: int) -> None:
    """Print a dry run's plan. The overview comes first, since the scripts can fill 35,000 lines."""
    console = Console(highlight=False)
    findings = f"{text.count(on_host, 'finding')} on the host"
    if len(plan.steps) != on_host:
        findings += f", {len(plan.steps)} in the selection"
    console.print(plan.count_sentence, style="bold", soft_wrap=True)
    console.print(
        f"Dry run: nothing was changed. {findings}{check_error_view.clause(plan.check_errors)}."
    )
    if undoing := [step.rule for step in plan.steps if step.undoes]:
        console.print(_line(f"These fixes would undo a kept one: {some(undoing, 6)}."))
    show_overview(plan)
    check_error_view.show(console, plan.check_errors)
    _show_risks(console, plan.forecast.risks)
    if plan.forecast.changes:
        console.print("\nChanges, in the order of --no-model", style="bold")
    for change in plan.forecast.changes:
        hanging(console, Text(f"{change.number:>4}. "), _outline(change, plan))
    needs = {one.rule: overview.need_of(one) for one in plan.forecast.waiting}
    titles = {one.number: f"{one.number}. {one.name}" for one in plan.forecast.changes}
    for number, title in (*titles.items(), (None, "No fix is ready")):
        if steps := [step for step in plan.steps if step.change == number]:
            heading = f"{text.one_line(title)}: {text.count(len(steps), 'rule')}"
            console.print(Text(f"\n{heading}", "bold"))
        for step in steps:
            show_step(console, step, needs.get(step.rule))
            if step.script:
                show_script(console, step.script)


def show_overview(plan: SavedPlan) -> None:
    """Print what the first screen of the plan's page says."""
    console = Console(highlight=False)
    console.print(Text(f"\nThe plan for {plan.host_name}", "bold"))
    for answer in overview.answers(plan):
        said = Text.assemble((text.one_line(answer.lead), "yellow" if answer.is_warning else ""))
        if answer.detail:
            said.append(f" {text.one_line(answer.detail)}")
        hanging(console, Text(f"  {answer.topic:<{_TOPIC_WIDTH}}"), said)


def _show_risks(console: Console, risks: Sequence[HostRisk]) -> None:
    if risks:
        console.print("\nRisks", style="bold")
    for risk in risks:
        hanging(console, Text(f"  {risk.level:<8}", _RISK_STYLES[risk.level]), _line(risk.harm))
        for line in ("; ".join(risk.evidence), some(risk.rules, 3)):
            hanging(console, Text(" " * 10), Text(text.one_line(line), "dim"))


def _outline(change: ChangeForecast, plan: SavedPlan) -> Text:
    return Text.assemble(_line(change.name), (f" ({overview.outline_of(change, plan)})", "dim"))


def show_step(console: Console, step: PlannedRule, need: str | None) -> None:
    """Print one rule. `need` says what its fix still needs before it is in force, if anything."""
    facts = Text(f"{step.severity} severity, ")
    level = "no known" if step.risk is Risk.LOW else step.risk
    facts.append(f"{level} risk", _RISK_STYLES[step.risk])
    if need:
        facts.append(f", {text.one_line(need)}")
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
