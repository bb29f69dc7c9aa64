"""Find out why a rule is open on the host as it is now, also in the middle of a try."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.inspection import (
    FoundLine,
    ReadWorkloadSource,
    Search,
    SettingStatus,
    WorkloadSource,
)
from gemma_forge.protocol.places import Place
from gemma_forge.remediation.change import private_files
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.target import Target
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.oval.conditions import Subject, Unmet
from gemma_forge.scap.oval.patterns import ANY
from gemma_forge.scap.scanning.results import ScanError

MOST_FILES = 3
MOST_WORKLOADS = 2
MOST_LINES = 20  # of each file


@dataclass(frozen=True)
class Diagnosis:
    """What a rule still lacks, with the lines of the host that bear on it."""

    unmet: Unmet = field(default_factory=Unmet)
    override: str = ""  # why the rule's program would not use the setting
    lines: Sequence[FoundLine] = ()  # those that bear on it, as they are
    fault: str = ""  # why the host could not tell
    override_place: Place | None = None  # the first line that `override` names
    workloads: Mapping[str, WorkloadSource] = field(default_factory=dict)  # that fixes broke

    @property
    def overriding_line(self) -> FoundLine | None:
        """Return the line that wins over the rule's setting, if it is known."""
        return next((line for line in self.lines if line.place == self.override_place), None)

    def is_nearer_than(self, earlier: "Diagnosis") -> bool:
        """Tell whether less is unmet than before, or the line that won over the setting is gone.

        Meeting a condition on a package always counts, although new files may bring new faults.
        """
        if self.fault or earlier.fault:
            return False
        if _packages(self.unmet) < _packages(earlier.unmet):
            return True
        if self.unmet.size > earlier.unmet.size:
            return False
        was, now = earlier.override_place, self.override_place
        return self.unmet.size < earlier.unmet.size or bool(was and was != now)


def _packages(unmet: Unmet) -> int:
    """Count the packages that must be installed or removed."""
    return sum(condition.subject is Subject.PACKAGE for condition in unmet.nearest)


async def diagnose(task: Task, target: Target) -> Diagnosis:
    """Ask the scanner and the rule's program what is unmet, and read the lines that bear on it.

    The lines that an earlier ready fix would have cost the site are shown too.
    """
    rule = task.rule
    runs = (change.run_for(rule.id) for change in task.state.tries if not change.script)
    effects = [effect for run in runs if run for effect in run.side_effects if effect.is_forbidden]
    try:
        unmet = await target.scanner.unmet(rule)
        read = (await target.host.enforcement({rule.id: rule.spec}, ())).get(rule.id)
    except (ScanError, HelperError) as error:
        return Diagnosis(fault=error.cause)
    override, overriding = "", tuple[Place, ...]()
    if read and read.force is SettingStatus.OVERRIDDEN:
        override, overriding = read.reason, read.places
    places = [*overriding, *(place for effect in effects for place in effect.places)]
    paths = [*(one.path for one in places), *(c.path for c in unmet.nearest if c.path[:1] == "/")]
    lines: list[FoundLine] = []
    for path in list(dict.fromkeys(paths))[:MOST_FILES]:
        with contextlib.suppress(HelperError):
            lines += _relevant_lines(await target.host.ask(Search(path, "")), rule, unmet, places)
    winner, workloads = next(iter(overriding), None), await broken_workloads(task, target)
    return Diagnosis(unmet, override, lines, override_place=winner, workloads=workloads)


async def broken_workloads(task: Task, target: Target) -> dict[str, WorkloadSource]:
    """Read, by name, what the workloads run that the rule's fixes have broken on a twin."""
    names = {one.origin: one.name for one in task.state.broken_workloads if one.origin}
    found = {}
    for origin, name in list(names.items())[:MOST_WORKLOADS]:
        with contextlib.suppress(HelperError):
            found[name] = await target.host.ask(ReadWorkloadSource(origin))
    return found


def _relevant_lines(
    lines: Sequence[FoundLine], rule: Rule, unmet: Unmet, places: Sequence[Place]
) -> Sequence[FoundLine]:
    """Pick those lines of one file that bear on the rule.

    Where the check does not say exactly which line is missing, any line may matter, so a short file
    is shown whole.
    """
    own = [condition for condition in unmet.nearest if lines and condition.path == lines[0].path]
    is_vague = any(c.subject is Subject.MISSING_LINE and ANY in (c.line or ANY) for c in own)
    names = [wanted.word for wanted in rule.spec.wanted if wanted.word]
    names += [name for c in own for name in re.findall(r"^\s*\$?(\w[\w.-]+)", c.line)]
    named = re.compile("|".join(rf"(?<![\w.]){re.escape(n)}(?!\w)" for n in names) or "$^", re.I)
    readable = set(private_files.found(lines, rule.spec))
    lines = [line for line in lines if line in readable or line.place in places]
    near = [line for line in lines if line.place in places or named.search(line.text)]
    return lines if is_vague and len(lines) <= MOST_LINES else near[:MOST_LINES]
