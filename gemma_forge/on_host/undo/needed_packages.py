"""Find the packages that an undo would remove, although a fix that has to stay needs them.

A fix that was to be undone, but stays because of a conflict, is called held.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.store import kept_changes
from gemma_forge.on_host.system import files, packages
from gemma_forge.on_host.tracing import coverage, steps
from gemma_forge.on_host.undo import fix_work
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.on_host.undo.package_undo import PackageUndo, is_named
from gemma_forge.protocol.fix import digest_of
from gemma_forge.protocol.messages.undo import HeldFix, Obstacle, ObstacleKind

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_PROGRAM_OR_UNIT = re.compile(r".*/(s?bin/[^/]+)|/usr/lib/systemd/system/([^/]+\.\w+)")


class HeldFixNeeds:
    """What the held fixes need: the files that they wrote, and the names in their scripts."""

    def __init__(self, held: Sequence[HeldFix]) -> None:
        works = fix_work.of(
            {name: kept_changes.load(name) for name in {fix.change for fix in held}}
        )
        self._fixes = [(fix, _written_by(fix, works)) for fix in held]
        self.written = {path for _, paths in self._fixes for path in paths}

    def obstacles(self, work: FixWork, package_undo: PackageUndo) -> Iterator[Obstacle]:
        """Yield an obstacle for the first package of this fix that a held fix needs, if any."""
        moved = package_undo.as_of_today(work.delta)["packages"]
        updated = {before for before, _ in moved.values()}
        new = {key: name for key, (_, name) in moved.items() if name and name not in updated}
        if not (new and self._fixes):
            return
        # A new file that no package lists was made by a scriptlet. It counts for the first package,
        # which is one that the script names if there is any.
        keys = sorted(new, key=lambda key: (not is_named(new[key], work.script), key))
        listed = {key: set(packages.files_of([key])) for key in keys}
        made = {path for path, before in steps.net_changes(work.steps).items() if not before}
        made = {p for p in made if coverage.is_system(p) and not coverage.is_generated(p)}
        listed[keys[0]] |= made.difference(*listed.values())
        for key in keys:
            # A package may list a folder that was there before, and that stays.
            own = {path for path in listed[key] if path in made or not os.path.isdir(path)}
            if users := self._users_of(new[key], own):
                yield work.obstacle(ObstacleKind.USED, new[key], *users)
                return

    def _users_of(self, package: str, own: set[str]) -> list[str]:
        """List the rules whose fixes name the package or its programs, or wrote to its files."""
        found = filter(None, map(_PROGRAM_OR_UNIT.fullmatch, own))
        names = [package, *(match[1] or match[2] for match in found)]
        return [
            fix.rule_id
            for fix, written in self._fixes
            if any(map(functools.partial(is_named, script=_COMMENT.sub("", fix.script)), names))
            or any(not own.isdisjoint([path, *files.parents(path)]) for path in written)
        ]


def _written_by(fix: HeldFix, works: Sequence[FixWork]) -> set[str]:
    whose = fix.change, digest_of(fix.script)
    own = (step for work in works if (work.change, work.digest) == whose for step in work.steps)
    return {*steps.net_changes(own), *fix.touched}
