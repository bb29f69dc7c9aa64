"""The fixes that a reboot has put in force, and which of them may have broken a unit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record import legacy
from gemma_forge.record.change import Change, FixRun

# In place of a journal, which a boot that fails does not leave.
BOOT_PATHS = "/etc/fstab /etc/crypttab /etc/default/grub /etc/selinux/config /boot/initramfs"
_PATH = re.compile(r"/[\w.-]+(?:/[\w.-]+)+")


@dataclass(frozen=True)
class Suspect:
    label: ChangeMetadata  # of its change
    fix: KeptFix
    run: FixRun | None

    @property
    def touched(self) -> tuple[str, ...]:
        return self.run.touched if self.run else ()

    def brings(self, unit: str) -> bool:
        """It installed or enabled the unit."""
        return any(path.endswith(f"/{unit}") for path in self.touched)

    def likeness(self, units: Sequence[str], journal: str) -> int:
        """How much of what it wrote names those units, or a path that they complain of."""
        diffs = self.run.diffs or () if self.run else ()
        added = [line for diff in diffs for line in diff.lines or () if line[:1] == "+"]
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
    """One that brought a unit comes last, since taking it back ends every fault of that unit."""
    bringers = [s for s in suspects if any(map(s.brings, units))]
    scores = {s: s.likeness(units, journal) for s in suspects if s not in bringers}
    ranked = sorted((s for s in scores if scores[s]), key=lambda s: -scores[s])
    return [*ranked[:3], *bringers[:2]]
