"""Decide what an undo leaves to the package manager. Changes nothing.

A fix's saved files belong to one version of a package. Once the package has been updated they say
nothing about the host, so the package is removed or left by name, and its files are not compared.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

from gemma_forge.on_host.attribution.runtime import Delta
from gemma_forge.on_host.restore.planner import RestorePlan
from gemma_forge.on_host.system import files, packages
from gemma_forge.on_host.system.files import FileState
from gemma_forge.on_host.system.packages import Shipped
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.protocol.messages.undo import Obstacle, ObstacleKind

# What an installation writes here is the package's, also where a scriptlet wrote it.
_OF_PACKAGES = re.compile(r"/usr/(?!local/)|/etc/alternatives/")


class PackageUndo:
    """The packages of one undo, compared with those that are installed today.

    `plan` is the undo as it would be if every file were restored from its copy. A package's key
    names it with its version, as in `system.packages`.
    """

    def __init__(self, works: Sequence[FixWork], plan: RestorePlan) -> None:
        self.obstacles: list[Obstacle] = []
        self.leftovers: dict[str, str] = {}  # by package that stays: why
        self.paths: set[str] = set()  # left to dnf: no fix's step on these is reversed
        # Made-up steps that create the `.rpmsave` copies which rpm will make, so that reversing
        # them deletes those copies.
        self.saved_settings: list[Step] = []
        self._works = [work for work in works if work.delta["packages"]]
        self._updated: dict[str, str] = {}  # by the key that a fix installed: its key today
        self._staying: set[str] = set()  # keys that the undo neither removes nor brings back
        self._overwritten = set(map(id, _overwritten([s for work in works for s in work.steps])))
        if self._works:
            installed = packages.installed()
            added, removed = _added_and_removed(work.delta for work in self._works)
            self._follow_versions(added, removed, installed)
            going = {self._updated.get(key, key): key for key in added.keys() - self._staying}
            new = {now: key for now, key in going.items() if added[key] not in removed.values()}
            new = {now: key for now, key in new.items() if now in installed}
            self._leave_those_in_use(new, installed)
            self._leave_changed_files(new, plan)

    @property
    def is_by_name(self) -> bool:
        """Tell whether packages are undone by name, because their saved files no longer fit.

        What dnf then writes must stay, and no saved RPM database may be used.
        """
        steps = (step for work in self._works for step in work.steps)
        return bool(self._updated) or any(map(self.is_left_to_dnf, steps))

    def is_left_to_dnf(self, step: Step) -> bool:
        """Tell whether a fix's step is left to the package manager."""
        return id(step) in self._overwritten or not self.paths.isdisjoint((step.path, step.source))

    def as_of_today(self, delta: Delta) -> Delta:
        """Return the delta with today's versions of its packages, and without those that stay."""
        pairs = delta["packages"].items()
        moved = {
            self._updated.get(key, key): pair for key, pair in pairs if key not in self._staying
        }
        return delta | {"packages": moved}

    def own_lists(self) -> set[str]:
        """Predict the package manager's own files, which it will put right as packages go.

        They are what changed under /var with those packages, where the script does not name it.
        """
        return {
            step.path
            for work in self._works
            if self.as_of_today(work.delta)["packages"]
            for step in work.steps
            if step.path.startswith("/var/") and step.path not in work.script
        }

    def files_removed_with(self, names: Iterable[str]) -> set[str]:
        """List the old programs and data that went when fixes removed these packages."""
        wanted = set(names)
        return {
            step.path
            for work in self._works
            if any(before in wanted for before, _ in work.delta["packages"].values())
            for step in work.steps
            if not step.after and _OF_PACKAGES.match(step.path)
        }

    def _follow_versions(
        self, added: Mapping[str, str], removed: Mapping[str, str], installed: Mapping[str, str]
    ) -> None:
        """Find the fixes' packages that have been updated or installed again since."""
        self._updated = packages.other_versions(added, installed)
        for old, now in packages.other_versions(removed, installed).items():
            if now not in added:  # someone has installed or updated it since the fix
                name = removed[old]
                self._staying |= {old, *(key for key in added if self._updated.get(key) == now)}
                self.paths |= packages.files_of([now]).keys() | self.files_removed_with([name])
                self.leftovers[name] = f"someone has installed {now} since the fix, and it stays"

    def _leave_those_in_use(self, new: Mapping[str, str], installed: Mapping[str, str]) -> None:
        """Leave the packages that others have come to require.

        If the fix's script names such a package, that is an obstacle. One that only came as a
        dependency is just left behind.
        """
        for now, dependents in packages.in_use(new).items():
            key, name = new[now], installed[now]
            self._staying.add(key)
            self.paths |= packages.files_of([now]).keys()
            self.leftovers[name] = f"the package stays, as {', '.join(dependents)} requires it"
            self.obstacles += [
                work.obstacle(ObstacleKind.NEEDED, name, *dependents)
                for work in self._works
                if key in work.delta["packages"] and is_named(name, work.script)
            ]

    def _leave_changed_files(self, new: Mapping[str, str], plan: RestorePlan) -> None:
        """Leave to dnf the files that are no longer as the fixes installed them.

        A configuration file that a person has edited is still a conflict.
        """
        written = {step.path for work in self._works for step in work.steps}
        changed = (plan.used | plan.conflicts.keys()) & written
        self.paths |= set(filter(_OF_PACKAGES.match, changed))
        for path, shipped in packages.files_of(new if changed or self._updated else ()).items():
            is_edited_by_hand = shipped.is_config and path in plan.conflicts
            if path in changed and not is_edited_by_hand:
                self.paths.add(path)
            elif shipped.is_config and not plan.tree.at(path):
                self._drop_saved_copy(path)

    def _drop_saved_copy(self, path: str) -> None:
        """Have the undo delete the `.rpmsave` of a settings file that only fixes have edited."""
        state, copy = files.describe(path), f"{path}.rpmsave"
        if state and state.is_file and not files.describe(copy):
            saved = state._replace(content=files.digest(path), identity="")
            self.saved_settings.append(Step(copy, None, saved, Author.FIX))


def is_named(name: str, script: str) -> bool:
    """Tell whether the script has the name as a whole word."""
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", script))


def _added_and_removed(deltas: Iterable[Delta]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the names, by key, of the packages that these deltas add and remove in the end."""
    ends: dict[str, tuple[str | None, str | None]] = {}
    for delta in deltas:
        for key, (before, after) in delta["packages"].items():
            ends[key] = ends.get(key, (before, after))[0], after
    added = {key: after for key, (before, after) in ends.items() if after and not before}
    removed = {key: before for key, (before, after) in ends.items() if before and not after}
    return added, removed


def _overwritten(steps: Sequence[Step]) -> list[Step]:
    """Find the steps that a package has since wiped out, by putting its own file in that place."""
    by_path: dict[str, list[Step]] = collections.defaultdict(list)
    for step in steps:
        by_path[step.path].append(step)
    # For each step that someone followed with another file: that file, and the steps so far.
    replaced: list[tuple[str, FileState, list[Step]]] = []
    for path, own in by_path.items():
        following = [*(step.before for step in own[1:]), files.describe(path)]
        for number, (step, state) in enumerate(zip(own, following)):
            if state and not state.is_folder and not _is_same_file(step.after, state):
                replaced.append((path, state, own[: number + 1]))
    shipped = packages.files_of(packages.owners(sorted({path for path, _, _ in replaced})))
    return [
        step
        for path, state, own in replaced
        if path in shipped and _has_wiped_out(own[-1], path, state, shipped[path])
        for step in own
    ]


def _is_same_file(after: FileState | None, state: FileState) -> bool:
    return after is not None and after.identity == state.identity


def _has_wiped_out(step: Step, path: str, state: FileState, shipped: Shipped) -> bool:
    """Tell whether this state is that of the package's own file, and lacks what the step did."""
    state = state._replace(content=state.content or files.digest(path))
    after = step.after and step.after._replace(content=step.after.content or state.content)
    is_shipped = (state.mode, state.content) == (shipped.mode, shipped.content)
    return is_shipped and not files.same(after, state)
