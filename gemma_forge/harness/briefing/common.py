"""Pieces of more than one role's briefing."""

from collections.abc import Iterable

from gemma_forge.record.change import Change
from gemma_forge.text import as_output, some


def join(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, lines))


def harm(change: Change, tokens: int) -> str:
    """A probe's fault quotes the host, so ours is the last word."""
    if not change.harm:
        return ""
    return f"Failed probes. {as_output(change.harm, tokens)}\nThe change broke the host."


def what_changed(change: Change) -> str:
    changed = [
        f"{kind}: {some(names, 4)}" for kind, names in change.evidence.differences or () if names
    ]
    return f"What changed. {as_output(join(changed), 250)}"


def why_it_failed(change: Change, tokens: int) -> str:
    """For a try or a script that was taken back with no verdict. The reason may quote the host."""
    complaints = [
        run.complaint for run in change.evidence.distinct_runs if run.status and run.output
    ]
    return as_output(join([change.verdict.reason, *complaints]), tokens)
