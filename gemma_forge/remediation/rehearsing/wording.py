"""Say in words what a rehearsal has found."""

from collections.abc import Sequence

from gemma_forge import text
from gemma_forge.engine.rehearsal.results import Effect, Findings, LeftOut
from gemma_forge.protocol.rule_spec import words_in
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import Workload
from gemma_forge.record import coverage
from gemma_forge.record.events import LeftOutFix
from gemma_forge.remote.diffs import FileDiff

_MOST_WORKLOADS = 2
_MOST_CHANGES = 3
_LINE_TOKENS = 40


def summary(findings: Findings, refused: int) -> str:
    """Count the fixes by how they did. `refused` counts the scripts that failed their vetting."""
    ran = {fix.script for fix in findings.passed}
    closing = {fix.script for fix in findings.passed if set(fix.rule_ids) & set(findings.closed)}
    left_out = refused + len({one.fix.script for one in findings.left_out})
    said = f"{text.count(len(closing), 'fix')} broke no workload, and {left_out} had to be left out"
    return f"{said}; {len(ran - closing)} showed no effect on the twin" if ran - closing else said


def unguarded(workloads: Sequence[Workload]) -> str | None:
    """Ask for a health setting if something that clients use is uncovered, or else return None."""
    missed = [one.name for one in coverage.uncovered(workloads) if one.kind.is_used_by_clients]
    if not missed:
        return None
    return (
        f"the twin does not cover {some(missed, 3)}. Set FORGE_HEALTH_URL or FORGE_HEALTH_COMMAND "
        "to guard the application on the host."
    )


def for_record(one: LeftOut) -> LeftOutFix:
    fix = one.fix
    return LeftOutFix(fix.rule_ids, fix.digest, why_left_out(one), one.broken, fix.is_ready)


def why_left_out(one: LeftOut) -> str:
    """Name the workloads that the fix breaks, with their errors, and the lines that it changes."""
    broken = [str(workload).rstrip(".") for workload in one.broken]
    if broken:
        harm = "; ".join(broken[:_MOST_WORKLOADS])
        if others := [workload.name for workload in one.broken[_MOST_WORKLOADS:]]:
            harm += f"; it also breaks {some(others, _MOST_WORKLOADS)}"
        said = f"the {one.fix.source.label} broke a workload on the twin: {harm}"
    else:
        said = (
            f"a boot takes the {one.fix.source.label} back: on the twin the rule passed, and "
            "failed again after a reboot"
        )
    did = _effect(one.effect, " ".join(broken))
    return f"{said}. The fix {did}" if did else said


def _effect(effect: Effect, harm: str) -> str:
    """Say what a fix does. Of a package, its name tells more than its many files."""
    moved = effect.differences
    verbs = (("installs", moved.installed), ("removes", moved.removed))
    if packages := [f"{verb} {some(names, _MOST_CHANGES)}" for verb, names in verbs if names]:
        return " and ".join(packages)
    changes = _changes([FileDiff.of(file) for file in effect.changed_files], harm)
    return f"changes {some(changes, _MOST_CHANGES)}" if changes else ""


def _changes(diffs: Sequence[FileDiff], harm: str) -> list[str]:
    """Describe each changed line or mode, first those that share most words with the harm."""
    found = [change for diff in diffs if not diff.path.endswith("-") for change in _of_file(diff)]
    named = {word for word in words_in(harm) if not word.isdecimal()}
    return sorted(found, key=lambda change: -len(named.intersection(words_in(change))))


def _of_file(diff: FileDiff) -> list[str]:
    path, lines = diff.path, [line for line in diff.lines or () if _is_a_setting(line)]
    if diff.old_access and diff.new_access and diff.old_access != diff.new_access:
        return [f"{path} (from {diff.old_access} to {diff.new_access})"]
    removed = [set(words_in(line)) for line in lines if line[0] == "-"]

    def words_lost(line: str) -> int:
        """Count the words that the most similar old line had, and this one lacks."""
        own = set(words_in(line))
        return len(max(removed, key=lambda old: len(old & own), default=own) - own)

    added = sorted((line for line in lines if line[0] == "+"), key=words_lost, reverse=True)
    if shown := added or lines:
        verb = "writes" if added else "removes"
        return [f"{path} ({verb} `{text.shorten(x[1:].strip(), _LINE_TOKENS)}`)" for x in shown]
    return [path if diff.new_access else f"{path} (removes it)"]


def _is_a_setting(line: str) -> bool:
    own = line[1:].strip()
    return line.startswith(("+", "-")) and bool(own) and not own.startswith("#")
