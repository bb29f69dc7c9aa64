"""Divide a kept change among its fixes, so that one can be taken back and the others stay."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gemma_forge.on_host.attribution import fix_effects, runtime
from gemma_forge.on_host.attribution.ledger import Ledger
from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.store.kept_changes import KeptChange
from gemma_forge.on_host.system import files, packages, units
from gemma_forge.on_host.tracing.steps import Step

_SETS_FIREWALL = re.compile(r"firewall|\bnft|iptables")


class RuntimeAttribution:
    """Tells after each fix which packages, units, kernel settings and mounts it has moved."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._first_entry = len(ledger)
        self._invocations = units.invocations()
        self._versions: object = None  # of the units, when the latest fix first asked a service

    def before_asking(self) -> None:
        with contextlib.suppress(OSError):  # the fix may have broken systemctl
            self._versions = self._versions or units.versions()

    def has_moved_a_unit(self) -> bool:
        """Tell whether any unit changed state since the fix first contacted a service."""
        before, self._versions = self._versions, None
        return before != units.versions()

    def moved(self) -> dict[str, list[str]]:
        """List by part what the latest fix has moved."""
        since, self._first_entry = self._first_entry, len(self._ledger)
        before, self._invocations = self._invocations, units.invocations()
        moves = self._ledger.moves(since)
        moved = {part: _net_keys(part, moves) for part in ("packages", "sysctls", "mounts")}
        named = {*self._ledger.named_units(since), *moved["mounts"]}
        return moved | {"units": fix_effects.units_of_one_fix(before, self._invocations, named)}


def _net_keys(part: str, moves: Sequence[Delta]) -> list[str]:
    ended = {key: pair[1] for move in moves for key, pair in move.get(part, {}).items()}
    return sorted(runtime.net(part, ended, moves))


def split(
    change: KeptChange, places: Collection[int], paths: Collection[str] | None = None
) -> tuple[KeptChange, KeptChange]:
    """The fixes at these places of its label, and the rest. Format 1 needs their `paths`.

    What several fixes have moved, or none that we know of, goes with the last of them.
    """
    fixes = change.label["fixes"]
    going = [fix for place, fix in enumerate(fixes) if place in places]
    staying = [fix for place, fix in enumerate(fixes) if place not in places]
    digests = {digest_of(fix["script"]) for fix in going}
    own = {n: notes for n, notes in (change.by_fix or {}).items() if notes["script"] in digests}
    others = {n: notes for n, notes in (change.by_fix or {}).items() if n not in own}
    keys = {part: _moved_by(own, part) - _moved_by(others, part) for part in change.delta}
    if own and _sets_firewall(going) and not _sets_firewall(staying):
        keys["firewall"] = set(change.delta["firewall"])
    in_use = _packages_in_use(change.delta, keys["packages"])
    keys["packages"] -= in_use
    held = packages.files_of(in_use)

    def goes(step: Step) -> bool:
        is_own = str(step.fix) in own if paths is None else step.path in paths
        return is_own and step.path not in held

    def part_of(label_fixes: list[Any], by_fix: dict[str, Any], is_going: bool) -> KeptChange:
        return KeptChange(
            {**change.label, "fixes": label_fixes},
            [step for step in change.steps if goes(step) is is_going],
            {
                part: {key: pair for key, pair in moved.items() if (key in keys[part]) is is_going}
                for part, moved in change.delta.items()
            },
            change.rpm,
            None if change.by_fix is None else by_fix,
        )

    return part_of(going, own, True), part_of(staying, others, False)


def digest_of(script: str) -> str:
    return files.digest_of(script.encode())


def _moved_by(by_fix: Mapping[str, Any], part: str) -> set[str]:
    return {key for notes in by_fix.values() for key in notes["moved"].get(part, ())}


def _sets_firewall(fixes: Sequence[Any]) -> bool:
    return any(_SETS_FIREWALL.search(fix["script"]) for fix in fixes)


def _packages_in_use(delta: Delta, going: set[str]) -> set[str]:
    """Return the packages that one fix has installed, and that others have come to need."""
    added = {key for key, (before, _) in delta["packages"].items() if key in going and not before}
    left = added & packages.installed().keys() if added else set()
    return set(packages.in_use(left))
