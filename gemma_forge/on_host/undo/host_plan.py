"""Plan an undo on the host: which steps it reverses, what is in its way, and what it leaves.

A dry run and a real undo both use this plan, so they agree. Planning changes nothing on the host.
The controller has its own plan, in `remediation.undo`, which decides which fixes to ask for.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Mapping, Sequence

from gemma_forge.on_host.restore import linked_files, planner
from gemma_forge.on_host.restore.file_restore import (
    UNSEEN,
    conflicts_to_name,
    unseen_to_name,
)
from gemma_forge.on_host.restore.planner import RestorePlan
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files, sysctls
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.tracing.coverage import Coverage, is_generated, is_system
from gemma_forge.on_host.tracing.steps import Step, net_changes
from gemma_forge.on_host.undo import fix_work, in_doubt, new_kernels, split_change
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.on_host.undo.managed_files import ManagedFiles
from gemma_forge.on_host.undo.needed_packages import HeldFixNeeds
from gemma_forge.protocol.messages.changes import Notice
from gemma_forge.protocol.messages.undo import (
    Effects,
    HeldFix,
    Obstacle,
    ObstacleKind,
    UndoPreview,
    UndoSelection,
)

_SHARED = "another package or fix needs this package, so it stays for the last fix of its batch"
_SAVED_BY_RPM = "rpm has saved this edited file of a package that the undo removed"


class HostUndoPlan:
    """The plan for an undo. `selections` say, by its name, what is to go of each kept change.

    It is made in two rounds. The first plans to restore every file from its copy, which shows where
    later work is in the way. `ManagedFiles` then takes the files that a program must rebuild, and
    the second round plans the rest.
    """

    def __init__(self, selections: Mapping[str, UndoSelection], vault: Vault) -> None:
        self._vault = vault
        divided = split_change.load(selections, vault)
        # By name: what stays of each change, or None if nothing does.
        self.staying = {name: parts.staying for name, parts in divided.items()}
        self._left_alone = {
            path: why for parts in divided.values() for path, why in parts.left_alone.items()
        }
        going = {name: parts.going for name, parts in divided.items()}
        self._works = fix_work.of(going)
        every_step = [step for change in going.values() for step in change.steps]
        self._plan = self._reverse(every_step)

        self.managed_files = managed = ManagedFiles(self._works, self._plan, vault)
        # By name, oldest first: what goes of each change, without what is left to a manager.
        self.going = {
            name: change._replace(
                steps=list(filter(managed.is_restored_as_a_file, change.steps)),
                delta=managed.packages.as_of_today(change.delta),
            )
            for name, change in going.items()
        }
        self.steps = [  # all that the restore is to reverse, oldest first
            *new_kernels.inherited_steps(self._works, self._plan.tree, vault),
            *(step for change in self.going.values() for step in change.steps),
            *managed.made_up_steps(),
        ]
        if self.steps != every_step:
            self._plan = self._reverse(self.steps)

    def obstacles(self, held: Sequence[HeldFix] = ()) -> list[Obstacle]:
        """List what keeps fixes from being undone whole.

        A conflict in a system file is an obstacle, because half a fix to PAM or sshd can lock
        everyone out. A conflict elsewhere, or one that is not certain, only gets a notice. `held`
        are the fixes that the controller has already decided to leave in place. A package that one
        of them needs is an obstacle too.
        """
        found = list(self.managed_files.obstacles)
        for path, conflict in sorted(self._plan.conflicts.items()):
            if conflict.step and conflict.is_certain and is_system(path):
                found += self._obstacles_at(path, conflict.step)
        needs = HeldFixNeeds(held)
        for work in self._works:
            for used in needs.obstacles(work, self.managed_files.packages):
                # The held fix's own edits to the package's files would show as conflicts. They are
                # the same cause, so drop them.
                own = [
                    one for one in found if (one.change, one.script) == (work.change, work.digest)
                ]
                found = [one for one in found if one not in own or one.subject not in needs.written]
                found.append(used)
        return found

    def effects(self) -> list[Effects]:
        """Say for each fix what its undo would change."""
        return list(map(self._effects_of, self._works))

    def leftovers(self, covered: Coverage) -> dict[str, str]:
        """Say, by path or package, why it stays although its fix goes."""
        conflicts = conflicts_to_name(self._plan.conflicts, covered)
        by_dnf = self.managed_files.packages.own_lists()
        found = {path: one.reason.value for path, one in conflicts.items() if path not in by_dnf}
        return found | self._left_alone | self._packages_left()

    def things_in_doubt(self) -> dict[str, str]:
        """Say, by name, what the undo does with each thing that may be someone else's work."""
        unseen = unseen_to_name(self._plan.unseen, self.steps)
        staying = in_doubt.names_in(self.going.values())
        return dict.fromkeys(staying, in_doubt.IN_DOUBT) | dict.fromkeys(unseen, UNSEEN)

    def notices(self) -> Iterator[Notice]:
        """Yield a notice for what the finished undo has left, beyond its conflicts in files."""
        for name, why in (self._left_alone | self._packages_left()).items():
            yield Notice(name, why, None, left=True)
        for path in sorted(self.managed_files.packages.paths):
            if os.path.exists(f"{path}.rpmsave") and not os.path.exists(path):
                yield Notice(path, _SAVED_BY_RPM, f"{path}.rpmsave", left=False)

    def _packages_left(self) -> dict[str, str]:
        """Say, by name, why a package of a going fix stays as it is."""
        left = dict(self.managed_files.packages.leftovers)
        for name, change in self.going.items():
            staying = rest.delta["packages"] if (rest := self.staying[name]) else {}
            for note in change.by_fix.values():
                for key in staying.keys() & set(note.moved.get("packages", ())):
                    left[staying[key][0] or staying[key][1]] = _SHARED
        return left

    def _reverse(self, going: Sequence[Step]) -> RestorePlan:
        return linked_files.plan(going, lambda some: RestorePlan(some, self._vault), set())

    def _obstacles_at(self, path: str, step: Step) -> Iterator[Obstacle]:
        """Yield the obstacles for a conflict at this path, which `step` has run into.

        One is for the step's own fix. Another is for a fix whose package brought the file, as that
        must stay too.
        """
        for work in self._works:
            own = [one for one in work.steps if one.path == step.path]
            is_its_step = any(one is step for one in own)
            if is_its_step and path == step.source:
                # The fix renamed a file, and something else has taken its old name since.
                yield work.obstacle(ObstacleKind.FILE, path)
            elif is_its_step:
                yield self._obstacle_of(work, path, own[0].before, own[-1].after)
            elif own and not own[0].before and work.delta["packages"]:
                yield work.obstacle(ObstacleKind.BROUGHT, path)

    def _obstacle_of(
        self, work: FixWork, path: str, before: FileState | None, after: FileState | None
    ) -> Obstacle:
        """Say what kind of conflict a fix has at this path, with what a person needs to mend it."""
        now = files.describe(path)
        if before and after and now and not planner.access_without(before, after, now)[1]:
            owner, mode = f"{before.uid}:{before.gid}", f"{stat.S_IMODE(before.mode):o}"
            return work.obstacle(ObstacleKind.ACCESS, path, owner, mode)
        is_text = now and now.is_file and files.text(path) is not None
        if is_text and after and after.is_file and self._vault.text(after.content):
            return work.obstacle(ObstacleKind.LINES, path, self._vault.path(after.content))
        if not before:
            return work.obstacle(ObstacleKind.MADE, path)
        if before.is_file and self._vault.has(before.content):
            return work.obstacle(ObstacleKind.FILE, path, self._vault.path(before.content))
        return work.obstacle(ObstacleKind.FILE, path)

    def _effects_of(self, work: FixWork) -> Effects:
        paths = net_changes(filter(self.managed_files.is_restored_as_a_file, work.steps))
        packages = self.managed_files.packages.as_of_today(work.delta)["packages"].values()
        sysctl_names = map(sysctls.name_of, work.delta["sysctls"])
        others = (key for part in ("units", "mounts", "firewall") for key in work.delta[part])
        return Effects(
            work.change,
            work.digest,
            [path for path in paths if not is_generated(path)],
            sorted(after for _, after in packages if after),
            sorted(before for before, _ in packages if before),
            [*others, *sysctl_names],
            [
                r.name
                for r in self.managed_files.rebuilds
                if any(r.owns(s.path) for s in work.steps)
            ],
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


def preview(
    selections: Mapping[str, UndoSelection], held: Sequence[HeldFix], covered: Coverage
) -> UndoPreview:
    """Tell what an undo would do, with no checkpoint and no write."""
    plan = HostUndoPlan(selections, _VaultInMemory())
    return UndoPreview(
        plan.obstacles(held), plan.effects(), plan.leftovers(covered), plan.things_in_doubt()
    )
