"""What a person sees of a change before it is made."""

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.remediation.plan import Risk, Step

_RISK_STYLES = {Risk.LOW: "green", Risk.MEDIUM: "yellow", Risk.HIGH: "bold red"}


def show(steps: Sequence[Step]) -> None:
    console = Console()
    for number, group in groupby(steps, lambda step: step.change):
        alike = list(group)
        title = f"Change {number}" if number else "No fix is ready"
        console.print(f"\n{title}: {text.count(len(alike), 'rule')}", style="bold", highlight=False)
        for step in alike:
            show_step(console, step)
            if step.script:
                show_script(console, step.script)
    ready = [step for step in steps if step.script]
    changes = text.count(len({step.change for step in ready}), "change")
    risky, reboots = sum(s.risk is Risk.HIGH for s in ready), sum(s.needs_reboot for s in ready)
    console.print(
        f"\nDry run: nothing was changed. {text.count(len(steps), 'finding')}: {len(ready)} with a "
        f"fix, in {changes}; of those, {risky} of high risk and {reboots} that need a reboot.\n"
        "Installing packages can bring more findings, and the agents may choose other batches.",
        highlight=False,
    )


def show_step(console: Console, step: Step) -> None:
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
    return Text(" ".join(text.printable(words).split()))
