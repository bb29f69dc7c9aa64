"""Show the proposals and the drafted waivers that wait for a person."""

from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.output import hanging
from gemma_forge.protocol.wording import some
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.run.proposals import ProposalSummary
from gemma_forge.run.summary import Summary

_LINE_STYLES = {"+": "green", "-": "red"}
_LABEL_WIDTH = 13
_NOT_RECORDED = "Have `remediate` propose it: a rehearsal records nothing."


def show_all(console: Console, summary: Summary) -> None:
    """Print what a run or a rehearsal has left for a person."""
    for proposal in summary.proposals:
        show(console, proposal)
    show_waiver_drafts(console, summary.waiver_drafts)


def show(console: Console, proposal: ProposalSummary, *, with_script: bool = False) -> None:
    """Print one proposal with its evidence, its diff, and the command that applies it."""
    console.print(Text(text.printable(f"\nProposal for {some(proposal.rules, 4)}"), "bold"))
    then = f". Then the {proposal.usual_fix} runs." if proposal.usual_fix else ""
    _row(console, "Why", proposal.conflict)
    _row(console, "Fix", proposal.summary + then)
    _row(console, "Evidence", proposal.evidence)
    for effect in proposal.side_effects:
        _row(console, "You accept", f"It {effect}.")
    for diff in proposal.diffs:
        _show_diff(console, diff)
    if with_script:
        console.print(Text(text.printable(proposal.script), "dim"), soft_wrap=True)
    label = Text(f"  {'To apply it':{_LABEL_WIDTH}}", "dim")
    console.print(label + Text(proposal.command or _NOT_RECORDED), soft_wrap=True)


def show_waiver_drafts(console: Console, drafts: Mapping[str, str]) -> None:
    if drafts:
        console.print(
            "\nDrafted waivers: name the approver, and add them to the file in FORGE_WAIVERS",
            style="bold",
        )
    for draft in drafts.values():
        console.print(Text(draft.rstrip()), soft_wrap=True)


def _row(console: Console, label: str, words: str) -> None:
    plain = text.one_line(words)
    hanging(console, Text(f"  {label:{_LABEL_WIDTH}}", "dim"), Text(plain))


def _show_diff(console: Console, diff: FileDiff) -> None:
    note = "" if diff.lines else " (its text is the same, or is not shown)"
    if not diff.new_access:
        note = " (removed)"
    elif diff.old_access != diff.new_access:
        note = f" (from {diff.old_access or 'nothing'} to {diff.new_access})"
    _row(console, "Changes", diff.path + note)
    for line in diff.lines or ():
        shown = Text(f"    {text.printable(line)}", _LINE_STYLES.get(line[:1], "dim"))
        console.print(shown, soft_wrap=True)
