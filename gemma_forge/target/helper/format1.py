"""Read a kept change of format 1, which lists all that moved from its checkpoint to its verdict.

It does not say who wrote what. Only what the scripts account for is taken as theirs.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

from . import coverage, files, steps, store
from .files import Tree
from .steps import Author, Step
from .vault import Vault

_CONTENT = 5  # its place in a saved entry
_SYSTEM_STATE = re.compile(r"/(run|dev)/|/var/lib/(aide|alternatives|authselect|selinux)(/|$)")
_ACCOUNT_FILE = re.compile(r"/etc/(passwd|g?shadow|group|sub[ug]id)-?")
_SETS_ACCESS = re.compile(r"\b(ch(mod|own|grp|con|attr)|setfacl|install|restorecon|tmpfiles)\b")
_NAME_PATTERN = re.compile(r"-name\s+['\"]?([^'\"\s]+)")
_PERSONS = range(1000, 60_001)  # UID_MIN to UID_MAX


def tree_from(saved: dict[str, Any]) -> Tree:
    """Of data, the format has only the owner and the mode."""
    entries = {path: entry for path, entry in saved.items() if entry}
    return files.tree_from({path: [*e[:6], "", 1, *e[8:10]] for path, e in entries.items()})


def contents(saved: dict[str, Any]) -> set[str]:
    return {entry[_CONTENT] for pair in saved["files"].values() for entry in pair if entry}


def steps_of(
    saved: dict[str, Any], touched: Collection[str] | None
) -> tuple[list[Step], list[str]]:
    """Also returns the paths that are left, since they may be someone else's work."""
    before, after = (tree_from({p: pair[n] for p, pair in saved["files"].items()}) for n in (0, 1))
    scripts = "\n".join(fix["script"] for fix in saved["label"]["fixes"])
    made = [p for p in after.keys() - before.keys() if after[p].is_folder and _names(scripts, p)]
    has_new_person = any(not _names(scripts, name) for name in _new_persons(before, after))
    own, undecided = [], []
    for step in steps.between(before, after, Author.FIX):
        path, entry = step.path, step.after or step.before
        assert entry
        if has_new_person and _ACCOUNT_FILE.fullmatch(path):
            author = None
        elif path.startswith("/etc/") and touched is not None:
            author = Author.FIX if path in touched or not entry.is_file else None
        elif coverage.is_system(path) or _SYSTEM_STATE.match(path):
            is_packaged = saved["packages"] and not path.startswith("/etc/")
            author = Author.FIX if is_packaged or _names(scripts, path) else Author.UNSEEN
        else:
            author = Author.FIX if _is_scripts_work(step, scripts, made) else None
        if author:
            own.append(step._replace(author=author))
        elif not (entry.is_folder or coverage.is_generated(path)) and scripts:
            undecided.append(path)
    return own, undecided


def _is_scripts_work(step: Step, scripts: str, made_folders: Sequence[str]) -> bool:
    folder, name = os.path.split(step.path)
    if step.before and step.after and step.before.same_body(step.after):
        return bool(_SETS_ACCESS.search(scripts))
    if _names(scripts, step.path) or any(files.is_within(step.path, top) for top in made_folders):
        return True
    if step.before and step.after:
        patterns = _NAME_PATTERN.findall(scripts)
        return _names(scripts, name) or any(fnmatch.fnmatch(name, glob) for glob in patterns)
    is_folder = step.after and step.after.is_folder
    return (_names(scripts, name) and _names(scripts, folder)) or bool(
        is_folder and f"{step.path}/" in scripts
    )


def _names(scripts: str, word: str) -> bool:
    return word in scripts and bool(
        re.search(rf"(?<![\w.-]){re.escape(word)}/?(?![\w./-])", scripts)
    )


def _new_persons(before: Tree, after: Tree) -> list[str]:
    """Accounts that the change added, and that no package would."""
    if "/etc/passwd" not in before or "/etc/passwd" not in after:
        return []
    vault = Vault(store.VAULT)
    old = vault.text(before["/etc/passwd"].content) or b""
    now = files.text("/etc/passwd") or b""
    new = vault.text(after["/etc/passwd"].content) or now[: after["/etc/passwd"].size]
    known = {line.partition(b":")[0] for line in old.splitlines()}
    rows = re.findall(rb"^([^:\n]+):[^:\n]*:(\d+):", new, re.MULTILINE)
    return [os.fsdecode(name) for name, uid in rows if name not in known and int(uid) in _PERSONS]
