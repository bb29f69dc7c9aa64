"""Read what older releases stored on the host. No other module knows their formats.

A kept change of format 1, from the first release, lists all that changed between its checkpoint and
its verdict, and does not say who wrote what. `load` and `divide` turn it into today's `KeptChange`.
They count as the fixes' work only what the scripts account for. The rest is left alone, and named.
docs/reference/recovery.md has the rules for users.

An open checkpoint of format 2 from before the ledger existed lacks some keys, which
`upgrade_manifest` fills in.
"""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import fnmatch
import os
import re
import stat
from collections.abc import Collection, Mapping

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.documents import (
    KEPT_PARTS,
    DividedChange,
    Json,
    KeptChange,
    RpmDatabase,
)
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import accounts, files
from gemma_forge.on_host.system.files import FileState, Tree
from gemma_forge.on_host.tracing import coverage, steps
from gemma_forge.on_host.tracing.steps import Author, Step
from gemma_forge.protocol import codec
from gemma_forge.protocol.messages.changes import ChangeMetadata
from gemma_forge.protocol.messages.undo import Format1Hints, UndoSelection

_UNDECIDED = (
    "it changed under an older release, which did not record who wrote it, so it stays as it is"
)
_CONTENT = 5  # the index of the content in a file's state of format 1
_SYSTEM_STATE = re.compile(r"/(run|dev)/|/var/lib/(aide|alternatives|authselect|selinux)(/|$)")
_ACCOUNT_FILE = re.compile(r"/etc/(passwd|g?shadow|group|sub[ug]id)-?")
_PERSONS = range(1000, 60_001)  # UID_MIN to UID_MAX
_SETS_ACCESS = re.compile(r"\b(ch(mod|own|grp|con|attr)|setfacl|install|restorecon|tmpfiles)\b")
_INSTALLS = re.compile(r"\b(dnf|yum)\b|\brpm +(-[eiU]|--(erase|i[mn]|upgrade))")
_REMOVES = re.compile(r"\b(rm|rmdir|mv|unlink|userdel)\b|-delete\b")
_WRITES_NO_CONTENT = re.compile(r"\s*(ch(mod|own|grp|con|attr)|setfacl|test|\[+|ls|grep) [^>]*")
_NAME_PATTERN = re.compile(r"-name\s+['\"]?([^'\"\s]+)")


def is_format_1(saved: Json) -> bool:
    return bool(saved["format"] == 1)


def knows_each_fix(saved: Json) -> bool:
    """Tell whether a kept change says which of its fixes did what.

    One of format 1 does not. Nor does the rest of one that an undo has saved in today's format.
    """
    return saved.get("by_fix") is not None


def as_successor_of(earlier: Json, saved: dict[str, object]) -> dict[str, object]:
    """Return the new version of a kept change, marked so that it claims to know no more."""
    return saved if knows_each_fix(earlier) else {**saved, "by_fix": None}


def load(saved: Json, vault: Vault) -> KeptChange:
    """Turn a kept change of format 1 into today's shape, with no help from the record."""
    old = OldChange(saved, None, vault)
    return _as_kept(saved, old, old.steps()[0])


def divide(saved: Json, selection: UndoSelection, vault: Vault) -> DividedChange:
    """Divide a kept change that does not know each fix, by the paths that the record gives.

    The record lists only files, so the packages, units and the like all go to the other side.
    """
    hints = selection.format1 or Format1Hints()
    if is_format_1(saved):
        old = OldChange(saved, hints.touched, vault)
        own, undecided = old.steps()
        change = _as_kept(saved, old, list(map(old.sparing_added_lines, own)))
    else:
        change, undecided = KeptChange.from_json(saved), []
    left_alone = dict.fromkeys(undecided, _UNDECIDED)
    if selection.fixes is None:
        return DividedChange(change, None, left_alone)
    if hints.staying_paths is None:
        going, staying = _split_by_paths(change, selection.fixes, hints.paths or ())
        return DividedChange(going, staying, {})
    others = set(range(len(change.label.fixes))).difference(selection.fixes)
    staying, going = _split_by_paths(change, others, hints.staying_paths)
    return DividedChange(going, staying, left_alone)


def has_open_checkpoint() -> bool:
    """Tell whether a checkpoint of format 1 is open, which is known by its lack of a journal.

    Only the helper that took it can restore it.
    """
    return store_dir.manifest() is not None and not os.path.exists(store_dir.JOURNAL)


def upgrade_manifest(saved: Json) -> Json:
    """Return a manifest with all of today's keys. Raises OSError for one of format 1.

    Where `began` is None, no ledger was kept, and all that changed counts as the fixes' work.
    """
    if is_format_1(saved):
        raise OSError(f"an older release took this checkpoint, and {store_dir.HELPER} is that one")
    return {"began": None, "reloaded": 0, "audit": ([], {}), **saved}


def claims_all_packages(notes: Mapping[str, object]) -> bool:
    """Tell whether a journal with no ledger says that a fix wrote to the RPM database.

    Every package that came or went then counts as the fixes' work.
    """
    return bool(notes.get("wrote_packages"))


def _as_kept(saved: Json, old: OldChange, own: list[Step]) -> KeptChange:
    delta = {part: saved[part] for part in KEPT_PARTS} | {"packages": old.packages}
    rpm = saved.get("rpm")
    database = RpmDatabase(rpm["packages"], _tree_from(rpm["database"])) if rpm else None
    return KeptChange(codec.from_json(ChangeMetadata, saved["label"]), own, delta, database, {})


def _split_by_paths(
    change: KeptChange, positions: Collection[int], paths: Collection[str]
) -> tuple[KeptChange, KeptChange]:
    """Split a change in two: the fixes at these positions with these paths, and all the rest."""

    def side(*, own: bool) -> KeptChange:
        fixes = [fix for n, fix in enumerate(change.label.fixes) if (n in positions) is own]
        return change._replace(
            label=dataclasses.replace(change.label, fixes=tuple(fixes)),
            steps=[step for step in change.steps if (step.path in paths) is own],
            delta={part: {} for part in change.delta} if own else change.delta,
        )

    return side(own=True), side(own=False)


def _tree_from(saved: Json) -> Tree:
    """Turn file states of format 1 into today's. They have no identity.

    Of a file that it took for the app's data, that format has only the owner and the mode.
    """
    tree = {}
    for path, state in saved.items():
        if state:
            content = "" if stat.S_ISDIR(state[0]) else state[_CONTENT]
            tree[path] = FileState._make([*state[:_CONTENT], content, "", 1, *state[8:10]])
    return tree


def contents(saved: Json) -> set[str]:
    """Return the digests of all the contents that a kept change of format 1 names."""
    return {state[_CONTENT] for pair in saved["files"].values() for state in pair if state}


class OldChange:
    """Works out which of the files in a kept change of format 1 are the work of its fixes.

    `touched` lists the files under /etc that changed while the fixes ran, if the record has them.
    """

    def __init__(self, saved: Json, touched: Collection[str] | None, vault: Vault) -> None:
        self._before, self._after = (
            _tree_from({path: pair[side] for path, pair in saved["files"].items()})
            for side in (0, 1)
        )
        self._touched = touched
        self._vault = vault
        self._scripts = "\n".join(fix["script"] for fix in saved["label"]["fixes"])
        self.packages = saved["packages"] if _INSTALLS.search(self._scripts) else {}
        commands = re.split(r"[\n;]|&&|\|\|", self._scripts)
        # The scripts, without the commands that cannot change a file's content.
        self._writing = "\n".join(c for c in commands if not _WRITES_NO_CONTENT.fullmatch(c))
        new = self._after.keys() - self._before.keys()
        self._made = [p for p in new if self._after[p].is_folder and _mentions(self._writing, p)]
        self._has_new_person = any(not _mentions(self._scripts, n) for n in self._new_persons())

    def steps(self) -> tuple[list[Step], list[str]]:
        """Return the fixes' steps, and the changed files that may be someone else's work."""
        own, undecided = [], []
        for step in steps.between(self._before, self._after, Author.FIX):
            state = step.after or step.before
            assert state
            if author := self._author(step, state):
                own.append(step._replace(author=author))
                continue
            if step.before and step.after and step.before.same_type(step.after):
                access_only = step._replace(before=step.before._replace(content=step.after.content))
                own += [access_only] if _SETS_ACCESS.search(self._scripts) else []
            if not (state.is_folder or coverage.is_generated(step.path)):
                undecided.append(step.path)
        return [step for step in own if not step.changes_nothing], undecided

    def sparing_added_lines(self, step: Step) -> Step:
        """Return the step so that its undo leaves the lines that someone else probably added.

        Those are added lines whose first word is in no script, in a user's or an app's file.
        """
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

    def _author(self, step: Step, state: FileState) -> Author | None:
        """Say who made a step, or return None if the scripts do not account for it."""
        path = step.path
        if self._has_new_person and _ACCOUNT_FILE.fullmatch(path):
            return None
        if path.startswith("/etc/") and self._touched is not None:
            return Author.FIX if path in self._touched or not state.is_file else None
        if path.startswith(("/etc/", "/boot/")) or _SYSTEM_STATE.match(path):
            return Author.FIX if _mentions(self._writing, path) else Author.UNSEEN
        if self.packages and coverage.is_system(path):
            return Author.FIX
        if step.before and step.after and step.before.same_body(step.after):
            return Author.FIX if _SETS_ACCESS.search(self._scripts) else None
        return Author.UNSEEN if self._is_accounted_for(step) else None

    def _is_accounted_for(self, step: Step) -> bool:
        """Tell whether the scripts name the step's file, or a folder that they made or removed."""
        (folder, name), writing = os.path.split(step.path), self._writing
        if not (step.after or _REMOVES.search(writing)):
            return False
        if _mentions(writing, step.path) or any(files.is_within(step.path, p) for p in self._made):
            return True
        if step.before and step.after:
            patterns = _NAME_PATTERN.findall(writing)
            return _mentions(writing, name) or any(fnmatch.fnmatch(name, one) for one in patterns)
        if step.after:
            is_on_the_way = step.after.is_folder and f"{step.path}/" in writing
            return is_on_the_way or (_mentions(writing, name) and _mentions(writing, folder))
        removed = (
            p for p in files.parents(step.path) if p in self._before and p not in self._after
        )
        return any(_mentions(writing, parent) for parent in removed)

    def _new_persons(self) -> list[str]:
        """List the accounts that the change added for people. No package would add those."""
        before, after = (tree.get("/etc/passwd") for tree in (self._before, self._after))
        if not (before and after):
            return []
        old = self._vault.text(before.content) or b""
        new = self._text("/etc/passwd", after) or files.text("/etc/passwd") or b""
        known = accounts.parse_passwd(os.fsdecode(old))
        users = accounts.parse_passwd(os.fsdecode(new)).values()
        return [user.name for user in users if user.name not in known and user.uid in _PERSONS]

    def _text(self, path: str, after: FileState) -> bytes | None:
        """Return a file's text as the change left it, if that can be known.

        Format 1 keeps no copy of it. But if the file has only grown since, it is the start of
        today's text.
        """
        if (saved := self._vault.text(after.content)) is not None:
            return saved
        with contextlib.suppress(OSError):
            start = (files.text(path) or b"")[: after.size]
            return start if files.digest_of(start) == after.content else None
        return None


def _mentions(script: str, word: str) -> bool:
    """Tell whether the script has this name or path as a whole word."""
    whole = rf"(?<![\w.-]){re.escape(word)}/?(?![\w./*$-])"
    return word in script and bool(re.search(whole, script))
