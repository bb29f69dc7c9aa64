"""Parts that the briefings of several roles share."""

from collections.abc import Iterable

from gemma_forge.protocol.wording import some
from gemma_forge.record.change import Change
from gemma_forge.text import as_output


def join(lines: Iterable[str]) -> str:
    """Join the lines that are not empty."""
    return "\n".join(filter(None, lines))


def harm(change: Change, tokens: int) -> str:
    """Tell which probes failed, or return "" if none did.

    A probe's fault may quote the host, so a sentence of our own comes last.
    """
    if not change.harm:
        return ""
    return f"Failed probes. {as_output(change.harm, tokens)}\nThe change broke the host."


def what_changed(change: Change) -> str:
    """Name the files, packages, units and the rest that the change altered."""
    changed = [
        f"{kind}: {some(names, 4)}" for kind, names in change.evidence.differences or () if names
    ]
    return f"What changed. {as_output(join(changed), 250)}"


def why_it_failed(change: Change, tokens: int) -> str:
    """Tell why a try or a script was restored before the Auditor saw it.

    The reason may quote the host, so it is marked as host output.
    """
    complaints = [
        run.complaint for run in change.evidence.distinct_runs if run.status and run.output
    ]
    return as_output(join([change.verdict.reason, *complaints]), tokens)


def left_out(reasons: Iterable[str], tokens: int) -> str:
    """Tell why a rehearsal has kept fixes from the host, or return "" if it has kept none.

    A reason quotes the workload's error and the host's files, so it is marked as host output.
    """
    said = join(reasons)
    return f"Left out after a test on a copy of the host. {as_output(said, tokens)}" if said else ""
