"""Read a kept change of format 1, which lists all that moved from its checkpoint to its verdict.

It does not say who wrote what. Only what the scripts account for is taken as theirs.
"""

from __future__ import annotations

import contextlib
import difflib
import fnmatch
import os
import re
import stat
from collections.abc import Collection
from typing import Any

from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import accounts, files
from gemma_forge.on_host.system.files import Entry, Tree
from gemma_forge.on_host.tracing import coverage, steps
from gemma_forge.on_host.tracing.steps import Author, Step

_CONTENT = 5  # its place in a saved entry
_SYSTEM_STATE = re.compile(r"/(run|dev)/|/var/lib/(aide|alternatives|authselect|selinux)(/|$)")
_ACCOUNT_FILE = re.compile(r"/etc/(passwd|g?shadow|group|sub[ug]id)-?")
_PERSONS = range(1000, 60_001)  # UID_MIN to UID_MAX
_SETS_ACCESS = re.compile(r"\b(ch(mod|own|grp|con|attr)|setfacl|install|restorecon|tmpfiles)\b")
_INSTALLS = re.compile(r"\b(dnf|yum)\b|\brpm +(-[eiU]|--(erase|i[mn]|upgrade))")
_REMOVES = re.compile(r"\b(rm|rmdir|mv|unlink|userdel)\b|-delete\b")
_WRITES_NO_CONTENT = re.compile(r"\s*(ch(mod|own|grp|con|attr)|setfacl|test|\[+|ls|grep) [^>]*")
_NAME_PATTERN = re.compile(r"-name\s+['\"]?([^'\"\s]+)")


def tree_from(saved: dict[str, Any]) -> Tree:
    """Of what it took for data, the format has only the owner and the mode."""
    tree = {}
    for path, entry in saved.items():
        if entry:
            content = "" if stat.S_ISDIR(entry[0]) else entry[_CONTENT]
            tree[path] = Entry._make([*entry[:_CONTENT], content, "", 1, *entry[8:10]])
    return tree


def contents(saved: dict[str, Any]) -> set[str]:
    return {entry[_CONTENT] for pair in saved["files"].values() for entry in pair if entry}


class OldChange:
    """`touched`, from a record, lists the files under /etc that changed while its fixes ran."""

    def __init__(
        self, saved: dict[str, Any], touched: Collection[str] | None, vault: Vault
    ) -> None:
        self._before, self._after = (
            tree_from({path: pair[side] for path, pair in saved["files"].items()})
            for side in (0, 1)
        )
        self._touched = touched
        self._vault = vault
        self._scripts = "\n".join(fix["script"] for fix in saved["label"]["fixes"])
        self.packages = saved["packages"] if _INSTALLS.search(self._scripts) else {}
        commands = re.split(r"[\n;]|&&|\|\|", self._scripts)
        self._writing = "\n".join(c for c in commands if not _WRITES_NO_CONTENT.fullmatch(c))
        new = self._after.keys() - self._before.keys()
        self._made = [p for p in new if self._after[p].is_folder and _names(self._writing, p)]
        self._has_new_person = any(not _names(self._scripts, n) for n in self._new_persons())

    def steps(self) -> tuple[list[Step], list[str]]:
        """Also returns the files that are left, since they may be someone else's work."""
        own, undecided = [], []
        for step in steps.between(self._before, self._after, Author.FIX):
            entry = step.after or step.before
            assert entry
            if author := self._author(step, entry):
                own.append(step._replace(author=author))
                continue
            if step.before and step.after and step.before.same_type(step.after):
                access_only = step._replace(before=step.before._replace(content=step.after.content))
                own += [access_only] if _SETS_ACCESS.search(self._scripts) else []
            if not (entry.is_folder or coverage.is_generated(step.path)):
                undecided.append(step.path)
        return [step for step in own if not step.changes_nothing], undecided

    def sparing_added_lines(self, step: Step) -> Step:
        """In a user's or an app's file, lines that begin with a word of no script stay."""
        before, after = step.before, step.after
        if coverage.is_system(step.path) or not (before and after) or before.same_body(after):
            return step
        old, new = self._vault.text(before.content), self._text(step.path, after)
        if old is None or new is None:
            return step
        first, then = old.splitlines(keepends=True), new.splitlines(keepends=True)
        lines = []
        for _, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, first, then
        ).get_opcodes():
            added = then[new_start + end - start : new_end]
            lines += first[start:end] + [line for line in added if self._is_foreign(line)]
        return step._replace(before=before._replace(content=self._vault.add_text(b"".join(lines))))

    def _is_foreign(self, line: bytes) -> bool:
        word = re.search(r"\w+", line.decode(errors="replace"))
        return word is not None and word[0] not in self._scripts

    def _author(self, step: Step, entry: Entry) -> Author | None:
        path = step.path
        if self._has_new_person and _ACCOUNT_FILE.fullmatch(path):
            return None
        if path.startswith("/etc/") and self._touched is not None:
            return Author.FIX if path in self._touched or not entry.is_file else None
        if path.startswith(("/etc/", "/boot/")) or _SYSTEM_STATE.match(path):
            return Author.FIX if _names(self._writing, path) else Author.UNSEEN
        if self.packages and coverage.is_system(path):
            return Author.FIX
        if step.before and step.after and step.before.same_body(step.after):
            return Author.FIX if _SETS_ACCESS.search(self._scripts) else None
        return Author.UNSEEN if self._is_accounted_for(step) else None

    def _is_accounted_for(self, step: Step) -> bool:
        (folder, name), writing = os.path.split(step.path), self._writing
        if not (step.after or _REMOVES.search(writing)):
            return False
        if _names(writing, step.path) or any(files.is_within(step.path, p) for p in self._made):
            return True
        if step.before and step.after:
            patterns = _NAME_PATTERN.findall(writing)
            return _names(writing, name) or any(fnmatch.fnmatch(name, one) for one in patterns)
        if step.after:
            is_on_the_way = step.after.is_folder and f"{step.path}/" in writing
            return is_on_the_way or (_names(writing, name) and _names(writing, folder))
        removed = (
            p for p in files.parents(step.path) if p in self._before and p not in self._after
        )
        return any(_names(writing, parent) for parent in removed)

    def _new_persons(self) -> list[str]:
        """Accounts that the change added, and that no package would."""
        before, after = (tree.get("/etc/passwd") for tree in (self._before, self._after))
        if not (before and after):
            return []
        old = self._vault.text(before.content) or b""
        new = self._text("/etc/passwd", after) or files.text("/etc/passwd") or b""
        known = accounts.parse_passwd(os.fsdecode(old))
        users = accounts.parse_passwd(os.fsdecode(new)).values()
        return [user.name for user in users if user.name not in known and user.uid in _PERSONS]

    def _text(self, path: str, after: Entry) -> bytes | None:
        """The format keeps no copy of it, but the file may only have grown since."""
        if (saved := self._vault.text(after.content)) is not None:
            return saved
        with contextlib.suppress(OSError):
            start = (files.text(path) or b"")[: after.size]
            return start if files.digest_of(start) == after.content else None
        return None


def _names(script: str, word: str) -> bool:
    whole = rf"(?<![\w.-]){re.escape(word)}/?(?![\w./*$-])"
    return word in script and bool(re.search(whole, script))
