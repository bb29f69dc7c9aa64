"""Work out what an undo takes back of the kept changes, and what is in its way.

A dry run and a real undo both ask this module. It changes nothing on the host.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gemma_forge.on_host.restore import linked_files, planner
from gemma_forge.on_host.restore.file_restore import (
    UNSEEN,
    FileRestore,
    conflicts_to_name,
    unseen_to_name,
)
from gemma_forge.on_host.restore.planner import RestorePlan
from gemma_forge.on_host.store import kept_changes, store_dir
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.kept_changes import KeptChange
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files, sysctls
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.coverage import Coverage, is_generated, is_system
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.tracing.steps import Step
from gemma_forge.on_host.undo import doubts, fix_work, new_kernels, split_change
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.on_host.undo.managers import Managers
from gemma_forge.on_host.undo.needed_packages import Needs
from gemma_forge.protocol.undo_obstacles import Effects, HeldFix, Kind, Obstacle

_UNDECIDED = (
    "it changed under an older release, which did not record who wrote it, so it stays as it is"
)
_SHARED = "another package or fix needs this package, so it stays for the last fix of its batch"
_SAVED_BY_RPM = "rpm has saved this edited file of a package that the undo removed"

ExpectedSetting = Mapping[
    str, Mapping[str, Any]
]  # by the name of a kept change: the share of it that goes


class Undoing:
    def __init__(self, wanted: ExpectedSetting, vault: Vault) -> None:
        self._vault = vault
        self._copies = Copies(store_dir.COPIES, vault)
        loaded = kept_changes.load_to_undo(
            {name: wanted[name]["touched"] for name in wanted}, vault
        )
        parts = {name: _split(kept, wanted[name]) for name, kept in loaded.items()}
        self.rests = {name: rest for name, (_, rest) in parts.items()}  # None: nothing stays
        going = {name: change for name, (change, _) in parts.items()}
        self._works = fix_work.of(going)
        every_step = [step for change in going.values() for step in change.steps]
        self._plan = self._reverse(every_step)
        self._managers = managers = Managers(self._works, self._plan, vault)
        self.going = {  # oldest first, without what is left to the managers
            name: change._replace(
                steps=list(filter(managers.goes_as_a_file, change.steps)),
                delta=managers.packages.as_of_today(change.delta),
            )
            for name, change in going.items()
        }
        self._steps = [
            *new_kernels.inherited(self._works, self._plan.tree, vault),
            *(step for change in self.going.values() for step in change.steps),
            *managers.own_steps(),
        ]
        if self._steps != every_step:
            self._plan = self._reverse(self._steps)

    def obstacles(self, held: Sequence[HeldFix] = ()) -> list[Obstacle]:
        """List what keeps fixes from going whole. Half a fix to PAM or sshd can lock all out."""
        found = list(self._managers.obstacles)
        for path, conflict in sorted(self._plan.conflicts.items()):
            if conflict.step and conflict.is_certain and is_system(path):
                found += self._obstacles_at(path, conflict.step)
        needs = Needs(held)
        for work in self._works:
            for used in needs.obstacles(work, self._managers.packages):
                # What a held fix wrote in the package's files is no second cause.
                own = [
                    one for one in found if (one.change, one.script) == (work.change, work.digest)
                ]
                found = [one for one in found if one not in own or one.subject not in needs.written]
                found.append(used)
        return found

    def edited(self) -> list[str]:
        """Name the files, packages and modules that are in the way."""
        return sorted({obstacle.subject for obstacle in self.obstacles()})

    def effects(self) -> list[Effects]:
        return list(map(self._effects_of, self._works))

    def leftovers(self, covered: Coverage) -> dict[str, str]:
        """Say, by path or package, why it stays although its fix goes."""
        conflicts = conflicts_to_name(self._plan.conflicts, covered)
        lists = self._managers.packages.own_lists()
        found = {path: one.reason.value for path, one in conflicts.items() if path not in lists}
        undecided = (path for change in self.going.values() for path in change.undecided)
        return found | dict.fromkeys(undecided, _UNDECIDED) | self._packages_left()

    def in_doubt(self) -> dict[str, str]:
        """Say, by name, what the undo does with each thing that may be someone else's work."""
        unseen = unseen_to_name(self._plan.unseen, self._steps)
        staying = doubts.doubts_of(self.going.values())
        return dict.fromkeys(staying, doubts.IN_DOUBT) | dict.fromkeys(unseen, UNSEEN)

    def file_restore(self, journal: Journal) -> FileRestore:
        return FileRestore(journal, self._vault, self._copies, self._steps, self._managers)

    def tell(self) -> None:
        """Name what the undo has left as it is."""
        for path in (path for change in self.going.values() for path in change.undecided):
            self._copies.name(path, _UNDECIDED, None, is_left=True)
        for name, why in self._packages_left().items():
            self._copies.name(name, why, None, is_left=True)
        for path in sorted(self._managers.packages.paths):
            if os.path.exists(f"{path}.rpmsave") and not os.path.exists(path):
                self._copies.name(path, _SAVED_BY_RPM, f"{path}.rpmsave", is_left=False)

    def _packages_left(self) -> dict[str, str]:
        """Say, by name, why a package of a going fix stays as it is."""
        left = dict(self._managers.packages.leftovers)
        for name, change in self.going.items():
            staying = rest.delta["packages"] if (rest := self.rests[name]) else {}
            for notes in (change.by_fix or {}).values():
                for key in staying.keys() & set(notes["moved"].get("packages", ())):
                    left[staying[key][0] or staying[key][1]] = _SHARED
        return left

    def _reverse(self, going: Sequence[Step]) -> RestorePlan:
        return linked_files.plan(going, lambda some: RestorePlan(some, self._vault), set())

    def _obstacles_at(self, path: str, step: Step) -> Iterator[Obstacle]:
        """Blame the step's fix. A fix whose package brought the file must stay with it."""
        for work in self._works:
            own = [one for one in work.steps if one.path == step.path]
            if any(one is step for one in own):
                yield work.obstacle(*self._describe(path, own[0].before, own[-1].after))
            elif own and not own[0].before and work.delta["packages"]:
                yield work.obstacle(Kind.BROUGHT, path)

    def _describe(self, path: str, before: Entry | None, after: Entry | None) -> tuple[Any, ...]:
        now = files.describe(path)
        if before and after and now and not planner.access_without(before, after, now)[1]:
            return Kind.ACCESS, path, f"{before.uid}:{before.gid}", f"{stat.S_IMODE(before.mode):o}"
        is_text = now and now.is_file and files.text(path) is not None
        if is_text and after and after.is_file and self._vault.text(after.content):
            return Kind.LINES, path, self._vault.path(after.content)
        if not before:
            return Kind.MADE, path
        if before.is_file and self._vault.has(before.content):
            return Kind.FILE, path, self._vault.path(before.content)
        return Kind.FILE, path

    def _effects_of(self, work: FixWork) -> Effects:
        paths = steps.net_changes(filter(self._managers.goes_as_a_file, work.steps))
        packages = self._managers.packages.as_of_today(work.delta)["packages"].values()
        sysctl_names = map(sysctls.name_of, work.delta["sysctls"])
        others = (key for part in ("units", "mounts", "firewall") for key in work.delta[part])
        return Effects(
            work.change,
            work.digest,
            [path for path in paths if not is_generated(path)],
            sorted(after for _, after in packages if after),
            sorted(before for before, _ in packages if before),
            [*others, *sysctl_names],
            [r.name for r in self._managers.rebuilds if any(r.owns(s.path) for s in work.steps)],
        )


class _VaultInMemory(Vault):
    """A vault that reads the store's copies, and holds new texts in memory."""

    def __init__(self) -> None:
        super().__init__(store_dir.VAULT)
        self._texts: dict[str, bytes] = {}

    def add_text(self, text: bytes) -> str:
        content = files.digest_of(text)
        self._texts[content] = text
        return content

    def text(self, content: str) -> bytes | None:
        return self._texts[content] if content in self._texts else super().text(content)


def preview(wanted: ExpectedSetting, held: Sequence[HeldFix], covered: Coverage) -> dict[str, Any]:
    """Tell what an undo would do, with no checkpoint and no write."""
    undoing = Undoing(wanted, _VaultInMemory())
    return {
        "obstacles": undoing.obstacles(held),
        "effects": undoing.effects(),
        "leftovers": undoing.leftovers(covered),
        "in_doubt": undoing.in_doubt(),
    }


def _split(kept: KeptChange, share: Mapping[str, Any]) -> tuple[KeptChange, KeptChange | None]:
    """Return what goes of a kept change, and what stays."""
    if share["fixes"] is None:
        return kept, None
    if share["staying_paths"] is None:
        return split_change.split(kept, share["fixes"], share["paths"])
    others = set(range(len(kept.label["fixes"]))) - set(share["fixes"])
    staying, going = split_change.split(kept, others, share["staying_paths"])
    return going._replace(undecided=kept.undecided), staying
