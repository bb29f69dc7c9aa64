"""Undo fixes to the SELinux policy through semodule.

At each commit libsemanage copies its whole store to `tmp`, changes the copy, renames `active` to
`previous` and `tmp` to `active`, and compiles the policy again. After any later commit, a fix's
steps no longer match any file. So they are reduced to what they meant: modules that were installed,
removed, enabled or disabled, and lines of local settings.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.on_host.system.files import FileState, Tree
from gemma_forge.on_host.tracing.journal import renamed
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.on_host.undo.fix_work import FixWork
from gemma_forge.on_host.undo.generators import RunCommand
from gemma_forge.protocol.messages.undo import Obstacle, ObstacleKind

_ROOT = "/var/lib/selinux"
_MANAGED = re.compile(
    rf"{_ROOT}/(?:final/)?([^/]+)|/etc/selinux/([^/]+)/(?:policy/|seusers|\.policy\.sha512"
    r"|contexts/(?:netfilter_contexts|files/file_contexts(?!\.subs)))"
)
_MODULE = re.compile(r"modules/(\d+)/([^/]+)")
_DISABLED = re.compile(r"modules/disabled/([^/]+)")
_PACKAGED = "/usr/share/selinux/packages"


class _ModuleChange(NamedTuple):
    """What the fixes did to one module. The two versions are digests of its source, or empty."""

    before: str
    after: str
    language: str  # of `before`
    work: FixWork


class PolicyUndo:
    """The undo of the fixes' changes to one policy, such as `targeted`.

    It changes nothing until `carry_out`.
    """

    def __init__(self, policy_name: str, works: Sequence[FixWork], vault: Vault) -> None:
        self.name = f"the SELinux policy {policy_name}"
        self.steps: list[Step] = []  # made-up steps on the local settings, to be merged as text
        self.is_understood = True  # False if the steps do not show what the store held before
        self._policy_name = policy_name
        self._active = f"{_ROOT}/{policy_name}/active"
        self._vault = vault
        self._modules: dict[tuple[str, str], _ModuleChange] = {}  # by priority and name
        self._was_disabled: dict[str, bool] = {}
        for work in works:
            if own := [step for step in work.steps if self.owns(step.path)]:
                self._read_store_change(work, *_trees(own, self._active))

    def owns(self, path: str) -> bool:
        """Tell whether the path is in this policy's store, or is compiled from it."""
        return _policy_of(path) in (self._policy_name, "final")

    def obstacles(self) -> list[Obstacle]:
        """List the fixes' modules that someone has replaced, except those of packages."""
        return [
            module.work.obstacle(ObstacleKind.MODULE, name, priority)
            for (priority, name), module in self._modules.items()
            if self._installed(priority, name) not in ("", module.before, module.after)
            if module.after and not module.work.delta["packages"]
        ]

    def carry_out(self, run: RunCommand) -> CommandOutput:
        """Run semodule to undo the module changes, and to rebuild and load the policy.

        It is all one commit, so that modules that need each other can go together.
        """
        with store_dir.scratch_folder() as folder:
            options = [*self._module_options(folder), *self._switch_options()]
            return run(["semodule", f"--store={self._policy_name}", *(options or ["--build"])])

    def _read_store_change(self, work: FixWork, before: Tree, after: Tree) -> None:
        """Work out what one fix meant, from the store's files before and after it."""
        # With `save-previous`, the old store is not deleted, so the steps do not say what it held.
        self.is_understood &= bool(before) or "commit_num" not in after
        for name in sorted(before.keys() | after.keys()):
            old, new = before.get(name), after.get(name)
            if (found := _DISABLED.fullmatch(name)) and bool(old) != bool(new):
                self._was_disabled.setdefault(found[1], bool(old))
            elif name.endswith(".local") and "/" not in name:
                self._read_settings_change(work, name, old, new)
        folders = {os.path.dirname(name) for name in before.keys() | after.keys()}
        for found in filter(None, map(_MODULE.fullmatch, sorted(folders))):
            first, last = _source(before, found[0]), _source(after, found[0])
            if first != last:
                module = _ModuleChange(
                    first, last, "pp" if f"{found[0]}/hll" in before else "cil", work
                )
                key = found[1], found[2]
                self._modules[key] = self._modules.get(key, module)._replace(after=last)

    def _read_settings_change(
        self, work: FixWork, name: str, old: FileState | None, new: FileState | None
    ) -> None:
        """Make a step for a file of local settings, if the fix changed it.

        A missing file counts as an empty one, because only an empty file makes a commit empty its
        copy in /etc.
        """
        path, state = f"{self._active}/{name}", new or old
        assert state
        first, last = (one.content if one else self._vault.add_text(b"") for one in (old, new))
        if first != last:
            before, after = (state._replace(content=c, identity="") for c in (first, last))
            self.steps.append(Step(path, before, after, Author.FIX, work.steps[0].fix))

    def _module_options(self, folder: str) -> Iterator[str]:
        for (priority, name), module in self._modules.items():
            if self._installed(priority, name) != module.after or module.before == module.after:
                continue
            if module.before:
                source = self._write_source(module, f"{folder}/{priority}/{name}")
                yield from (f"--priority={priority}", f"--install={source}")
            elif not _belongs_to_a_package(module, name):
                yield from (f"--priority={priority}", f"--remove={name}")

    def _switch_options(self) -> Iterator[str]:
        for name, was_disabled in self._was_disabled.items():
            is_disabled = os.path.exists(f"{self._active}/modules/disabled/{name}")
            if is_disabled != was_disabled and glob.glob(f"{self._active}/modules/[0-9]*/{name}"):
                yield f"--disable={name}" if was_disabled else f"--enable={name}"

    def _write_source(self, module: _ModuleChange, stem: str) -> str:
        """Copy the old module to a file whose name tells semodule its language and compression."""
        path = f"{stem}.{module.language}"
        with open(self._vault.path(module.before), "rb") as saved:
            if saved.read(3) == b"BZh":
                path += ".bz2"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return shutil.copyfile(self._vault.path(module.before), path)

    def _installed(self, priority: str, name: str) -> str:
        """Return the digest of the module's source in the store now, or "" if it is absent."""
        paths = (f"{self._active}/modules/{priority}/{name}/{file}" for file in ("hll", "cil"))
        return next((files.digest(path) for path in paths if os.path.exists(path)), "")


def needed(stale: Collection[str], works: Sequence[FixWork], vault: Vault) -> list[PolicyUndo]:
    """List the undos for the policies that own some of the `stale` paths."""
    names = sorted({_policy_of(path) for path in stale} - {"", "final"})
    found = (PolicyUndo(policy_name, works, vault) for policy_name in names)
    return [policy for policy in found if policy.is_understood]


def _policy_of(path: str) -> str:
    found = _MANAGED.match(path)
    return found[1] or found[2] if found else ""


def _source(tree: Tree, folder: str) -> str:
    """Return the digest of a module's source. Beside `hll`, the file `cil` is only a cache."""
    state = tree.get(f"{folder}/hll") or tree.get(f"{folder}/cil")
    return state.content if state else ""


def _belongs_to_a_package(module: _ModuleChange, name: str) -> bool:
    """Tell whether the module came with a package that is still installed."""
    shipped = glob.glob(f"{_PACKAGED}/**/{name}.*", recursive=True)
    return bool(module.work.delta["packages"] and shipped)


def _trees(steps: Sequence[Step], top: str) -> tuple[Tree, Tree]:
    """Return the files in `top` that the steps wrote or deleted, before and after, by name.

    It follows the folders that the steps renamed.
    """
    first: dict[str, FileState | None] = {}
    now: dict[str, FileState | None] = {}
    moves: list[Step] = []
    for step in steps:
        if step.source:
            now = {p: state for p, state in now.items() if not files.is_within(p, step.path)}
            now = {renamed(p, step.source, step.path): state for p, state in now.items()}
            moves.append(step)
        elif not step.is_access_only:
            if step.path not in now and step.before:
                origin = step.path
                for move in reversed(moves):
                    origin = renamed(origin, move.path, move.source)
                first.setdefault(origin, step.before)
            now[step.path] = step.after
    before, after = (
        {
            path.removeprefix(f"{top}/"): state
            for path, state in tree.items()
            if state and state.is_file and files.is_within(path, top)
        }
        for tree in (first, now)
    )
    return before, after
