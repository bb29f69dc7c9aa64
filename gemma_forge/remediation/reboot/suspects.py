"""Guess which of the fixes that a reboot has activated made a unit or the boot fail."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record import legacy
from gemma_forge.record.change import Change, FixRun

# A boot that fails leaves no journal. These paths stand in for the ones that it would name.
BOOT_PATHS = "/etc/fstab /etc/crypttab /etc/default/grub /etc/selinux/config /boot/initramfs"
_PATH = re.compile(r"/[\w.-]+(?:/[\w.-]+)+")


@dataclass(frozen=True)
class Suspect:
    """A kept fix that may be the cause, with its run if the record has that."""

    label: ChangeMetadata  # of its change
    fix: KeptFix
    run: FixRun | None

    @property
    def touched(self) -> tuple[str, ...]:
        """The files that it wrote."""
        return self.run.touched if self.run else ()

    def installed(self, unit: str) -> bool:
        """Tell whether the fix installed or enabled the unit."""
        return any(path.endswith(f"/{unit}") for path in self.touched)

    def count_clues(self, units: Sequence[str], journal: str) -> int:
        """Count the units, and the paths in their journal, that the fix or its edits mention."""
        diffs = self.run.diffs if self.run else None
        added = [line for diff in diffs or () for line in diff.lines or () if line.startswith("+")]
        stems = {unit.rpartition(".")[0].partition("@")[0] for unit in units}
        wrote = "\n".join([*self.touched, *added, *self.fix.rule_ids, self.fix.script])
        return sum(name in wrote for name in (*stems, *set(_PATH.findall(journal))))


def on_host(kept: Iterable[Kept], changes: Iterable[Change]) -> list[Suspect]:
    """List the host's kept fixes in the order in which they ran, with what the record knows."""
    recorded = {change.number: change for change in changes}

    def suspect(label: ChangeMetadata, fix: KeptFix) -> Suspect:
        if not (change := recorded.get(fix.change)):
            return Suspect(label, fix, None)
        run = change.run_for(fix.rule_ids[0])
        return Suspect(label, legacy.with_source(fix, change), run)

    return [suspect(one.label, fix) for one in kept for fix in one.label.fixes]


def likeliest(suspects: Sequence[Suspect], units: Sequence[str], journal: str) -> list[Suspect]:
    """Return the few fixes that are worth a try, the likeliest first.

    A fix that installed one of the units comes last. Removing it ends every fault of that unit, so
    it would hide the real cause.
    """
    installers = [one for one in suspects if any(map(one.installed, units))]
    scores = {one: one.count_clues(units, journal) for one in suspects if one not in installers}
    ranked = sorted((one for one in scores if scores[one]), key=lambda one: -scores[one])
    return [*ranked[:3], *installers[:2]]
