"""Say what a rehearsal has found, for Ansible's log.

The twin's replies are not redacted here. So these sentences name workloads, files and packages, and
never quote a workload's output or a file's line.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from gemma_forge.engine.rehearsal.results import Effect, Findings, LeftOut
from gemma_forge.protocol.messages.twin import NoTwin
from gemma_forge.protocol.wording import some

_MOST_NAMED = 5


def summary(findings: Findings) -> str:
    """Count the fixes and the workloads, and name each workload that is uncovered."""
    passed = len({fix.script for fix in findings.passed})
    left_out = len({one.fix.script for one in findings.left_out})
    uncovered = [one.summary for one in findings.workloads if one.fault]
    return (
        f"Rehearsed on a twin. Fixes that broke no workload: {passed}. Fixes left out: {left_out}. "
        f"Workloads tried: {len(findings.workloads) - len(uncovered)}. "
        f"Uncovered: {'; '.join(uncovered) or 'none'}."
    )


def not_rehearsed(reasons: Collection[str]) -> str:
    """Count the rules whose effect no twin has shown, given the reason for each."""
    counts = (f"{number} because {why}" for why, number in Counter(reasons).most_common())
    return f"Rules not rehearsed: {', '.join(counts) or 'none'}."


def why_left_out(one: LeftOut) -> str:
    """Say what a fix does and why it must not run. This follows the words "whose fix"."""
    harm = "is taken back by a reboot of the twin"
    if broken := [workload.summary for workload in one.broken]:
        harm = f"broke a workload on the twin: {some(broken, _MOST_NAMED)}"
    did = _effect(one.effect)
    return f"{did}, and {harm}" if did else harm


def no_twin(why: NoTwin) -> str:
    """Give the cause and the cure. The twin's log is left out, since it may hold a secret."""
    said = f"No twin of the host can be made: {why.cause}. {why.cure}."
    if why.log:
        said += " To see that log, point `gemma-forge rehearse` at this host."
    return f"{said} Or set gemma_forge_rehearsal to false, to work on the host directly."


def _effect(effect: Effect) -> str:
    """Say what a fix does. Of a package, its name tells more than its many files."""
    moved = effect.differences
    said = []
    if moved.installed:
        said.append(f"installs {some(moved.installed, _MOST_NAMED)}")
    if moved.removed:
        said.append(f"removes {some(moved.removed, _MOST_NAMED)}")
    # The tools for accounts leave backups such as /etc/passwd-.
    files = [path for path in moved.files if not path.endswith("-")]
    if files and not said:
        said.append(f"changes {some(files, _MOST_NAMED)}")
    return " and ".join(said)
