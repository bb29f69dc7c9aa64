"""The types of what the store keeps about a change, and their form as JSON in today's format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Tree
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.protocol import codec
from gemma_forge.protocol.messages.changes import ChangeMetadata

Json = Mapping[str, Any]  # a document as it was read, before it is given its type

# The parts of a delta that are kept for an undo. The network and a scheduled shutdown are not.
KEPT_PARTS = ("packages", "units", "sysctls", "mounts", "firewall")


class RpmDatabase(NamedTuple):
    """A saved copy of the RPM database. The contents of its files are in the vault."""

    packages: dict[str, str]  # the packages that it lists
    files: Tree

    @classmethod
    def from_json(cls, saved: Sequence[Any]) -> RpmDatabase:
        return cls(saved[0], files.tree_from(saved[1]))


class FixNote(NamedTuple):
    """What one fix of a change did beside its steps, so that it can be undone alone."""

    digest: str  # of its script
    moved: Mapping[str, Sequence[str]]  # by part of the delta: the keys that it changed
    contacted_service: bool
    in_doubt: Sequence[str] = ()  # what changed meanwhile, and may or may not be its work

    @classmethod
    def from_json(cls, saved: Json) -> FixNote:
        return cls(
            saved["script"], saved["moved"], saved.get("asked", False), saved.get("doubts", ())
        )

    def to_json(self) -> dict[str, object]:
        saved = {"script": self.digest, "moved": self.moved, "asked": self.contacted_service}
        return {**saved, "doubts": self.in_doubt} if self.in_doubt else saved


class KeptChange(NamedTuple):
    """All that an undo needs to know of a change that was kept."""

    label: ChangeMetadata  # its run and its fixes, as the controller named them
    steps: list[Step]  # what it did to files, oldest first
    delta: Delta  # what it did to packages, units, sysctls, mounts and the firewall
    # The database from before it, if it removed packages, in case no repository has them any more.
    rpm: RpmDatabase | None
    by_fix: Mapping[int, FixNote]  # by the number in `Step.fix`

    @classmethod
    def from_json(cls, saved: Json) -> KeptChange:
        rpm, notes = saved.get("rpm"), saved.get("by_fix") or {}
        return cls(
            codec.from_json(ChangeMetadata, saved["label"]),
            list(map(Step.from_json, saved["steps"])),
            {part: saved[part] for part in KEPT_PARTS},
            RpmDatabase.from_json(rpm) if rpm else None,
            {int(number): FixNote.from_json(note) for number, note in notes.items()},
        )

    def to_json(self) -> dict[str, object]:
        return {
            "label": codec.to_json(self.label),
            "steps": self.steps,
            "rpm": self.rpm,
            **{part: self.delta[part] for part in KEPT_PARTS},
            "by_fix": {str(number): note.to_json() for number, note in self.by_fix.items()},
        }


class DividedChange(NamedTuple):
    """A kept change, divided for an undo of some or all of its fixes."""

    going: KeptChange
    staying: KeptChange | None  # None if the whole change goes
    left_alone: Mapping[str, str]  # by path: why the undo does not touch it, although it changed
