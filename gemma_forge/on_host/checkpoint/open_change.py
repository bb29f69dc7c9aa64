"""The change that awaits its verdict: where it began, and what its fixes have done since."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gemma_forge.on_host.attribution import after_reboot, fix_effects, runtime, scopes
from gemma_forge.on_host.attribution.ledger import Ledger
from gemma_forge.on_host.attribution.runtime import Delta, Runtime, TargetState
from gemma_forge.on_host.boot import entries, menu
from gemma_forge.on_host.checkpoint import confine, separability
from gemma_forge.on_host.inspection import file_versions
from gemma_forge.on_host.restore import kernel_restore
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.restore.host_restore import HostRestore
from gemma_forge.on_host.side_effects.watch import Watch
from gemma_forge.on_host.store import kept_changes, snapshot, store_dir
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.kept_changes import KeptChange, RpmDatabase
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import (
    compare,
    current_boot,
    files,
    mounts,
    packages,
    sysctls,
    units,
)
from gemma_forge.on_host.system.commands import Finished
from gemma_forge.on_host.system.files import Entry
from gemma_forge.on_host.system.loaded_audit import LoadedAudit
from gemma_forge.on_host.tracing import coverage, journal, steps
from gemma_forge.on_host.tracing.coverage import Coverage
from gemma_forge.on_host.tracing.journal import ENTRUSTED, Journal
from gemma_forge.on_host.tracing.order_tracker import OrderTracker
from gemma_forge.on_host.tracing.steps import Author
from gemma_forge.on_host.tracing.tracer import Tracer
from gemma_forge.on_host.undo import rebase_later_changes, split_change
from gemma_forge.on_host.undo.doubts import IN_DOUBT, doubts_of
from gemma_forge.on_host.undo.undoing import Undoing

_FIX_NOTE = "fix "
_TMPFILES = re.compile(r"/etc/tmpfiles\.d/[^/]+\.conf")
_TMPFILES_SECONDS = 120
_AUDIT_UNITS = ("auditd.service", "audit-rules.service")  # each loads the rules as it starts
_AUDIT_LOCKED = (
    "the file is as it was, but the kernel keeps the fix's audit settings until the next boot"
)


class SessionConfig(NamedTuple):
    lease: float = 0
    account: str = "root"
    app_data: Sequence[str] = ()
    content: Sequence[str] = ()  # the scanner's

    def coverage(self) -> Coverage:
        return Coverage.of_host(self.app_data, self.content)


class _Start(NamedTuple):
    runtime: Runtime
    rpm: RpmDatabase
    first_step: int = 0
    first_entry: int = 0  # of the ledger

    @classmethod
    def read(cls, snapshotter: Snapshotter, first_step: int = 0, first_entry: int = 0) -> _Start:
        now = Runtime.read()  # first, since rpm writes as it reads
        database = snapshotter.take(snapshot.walk([packages.database_folder()]))
        return cls(now, RpmDatabase(now.packages, database), first_step, first_entry)


class OpenChange:
    @classmethod
    def begin(
        cls,
        terms: SessionConfig,
        reboot_after: Sequence[str],
        vault: Vault,
        snapshotter: Snapshotter,
    ) -> OpenChange:
        store_dir.remove(store_dir.JOURNAL)
        snapshotter.take(journal.covered_settings(terms.coverage()))  # copied while there is room
        start = _Start.read(snapshotter)
        saved = {
            "terms": terms._asdict(),
            "kept": [name for name in kept_changes.names() if name not in reboot_after],
            "reboot_after": reboot_after,
            "boot": current_boot.boot_id(),
            "began": time.time_ns(),
            "reloaded": units.reload_time(),
            "runtime": start.runtime._asdict(),
            "rpm": start.rpm,
            "audit": LoadedAudit.read(),
        }
        with open(store_dir.JOURNAL, "w"):
            store_dir.save(store_dir.OPEN, saved)
        return cls.load(store_dir.OPEN, vault, snapshotter)

    @classmethod
    def load(cls, manifest: str, vault: Vault, snapshotter: Snapshotter) -> OpenChange:
        saved = store_dir.load(manifest)
        if saved["format"] != store_dir.FORMAT:
            raise OSError(
                f"an older release took this checkpoint, and {store_dir.HELPER} is that one"
            )
        return cls(saved, vault, snapshotter)

    def __init__(self, saved: dict[str, Any], vault: Vault, snapshotter: Snapshotter) -> None:
        self.terms = SessionConfig(**saved["terms"])
        self.kept: list[str] = saved["kept"]  # the kept changes that a restore leaves
        self.rewritten: dict[str, KeptChange | None] = {}  # by an undo; None: nothing is left
        self._reboot_after = saved["reboot_after"]
        self._boot = saved["boot"]
        self._began: int | None = saved.get("began")  # None: an older release, with no ledger
        self._reloaded = saved.get("reloaded")
        self._audit = LoadedAudit(*saved.get("audit", ([], {})))
        self._start = _Start(
            Runtime.from_json(saved["runtime"]), RpmDatabase.from_json(saved["rpm"])
        )
        self._base = self._start  # where it begins if it is kept: in an undo, after the undoing
        self._vault = vault
        self._snapshotter = snapshotter
        self._journal = Journal(store_dir.JOURNAL, vault, snapshotter, self.terms.coverage())
        self._ledger = Ledger(self._journal, self._start.runtime)
        self._movers = split_change.RuntimeAttribution(self._ledger)
        self._mounts: Delta = {"mounts": {}}
        self._plain_fixes: dict[str, int | None] = {}  # by script's digest: the fix's number
        self.tell_of_undo: Callable[[], None] = lambda: None

    def run_fix(
        self,
        argv: Sequence[str],
        seconds: float,
        cwd: str,
        is_cancelled: Callable[[], bool] = bool,
        watch: Watch | None = None,
    ) -> tuple[Finished, dict[str, Entry | None]]:
        """Also returns the paths that it changed, each as it was before."""

        def before_asking() -> None:
            self._movers.before_asking()
            if watch:
                watch.before_asking()

        self._journal.note(**{"ended": None, ENTRUSTED: []})
        first = self._journal.begin(Author.FIX)
        actions = OrderTracker(self._ledger, self._journal)
        try:
            confined = confine.command(argv)
            tracer = Tracer(self._journal, before_asking, order_tracker=actions)
            done = tracer.run(confined, seconds, cwd, is_cancelled, confine.end_survivors)
        finally:
            actions.finish()
            self._journal.end()
            if self._has_just_asked():
                units.note_request_by_fix()
        return done, steps.net_changes(self._journal.steps(first))

    def note_fix(self, script: bytes) -> dict[str, list[str]]:
        """Beside its files, what the latest fix has moved, so that it can be undone alone."""
        moved, is_plain = {}, False
        with contextlib.suppress(OSError):  # the check will say what is broken
            moved = self._movers.moved()
            is_plain = self._is_plain(moved)
        about = {"script": files.digest_of(script), "moved": moved, "asked": self._has_just_asked()}
        self._journal.note_for_keeping(f"{_FIX_NOTE}{self._journal.fix}", about)
        self._plain_fixes[files.digest_of(script)] = self._journal.fix if is_plain else None
        return moved

    def _is_plain(self, moved: Mapping[str, Sequence[str]]) -> bool:
        """The latest fix has only written files, or has only asked services, and in vain."""
        if self._has_just_asked():
            written = (step.fix == self._journal.fix for step in self._journal.steps())
            if self._movers.has_moved_a_unit() or any(written):
                return False
        return not any(moved.get(part) for part in ("packages", "sysctls", "mounts"))

    def take_out(self, scripts: Sequence[str]) -> bool:
        """False if the change must start over to be rid of these fixes."""
        numbers = [self._plain_fixes.get(split_change.digest_of(script)) for script in scripts]
        fixes = set(filter(None, numbers))
        if not all(numbers) or self._audit != LoadedAudit.read():
            return False
        delta = self._delta(self._start, self.end_fixes())
        going = separability.steps_of(fixes, self._journal.steps())
        if not separability.is_separate(going, self._journal.steps(), delta, self._vault):
            return False
        file_restore = self._file_restore([], Copies(store_dir.COPIES, self._vault))
        return file_restore.restore_only(going)

    def side_effects(
        self, watch: Watch, before: Mapping[str, Entry | None], moved: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        steady = units.steady(self._start.runtime.units)
        lasting = [name for name, unit in steady.items() if unit.running and not unit.is_on_demand]
        return watch.end(before, moved, lasting, self._vault)

    def edits_of_fix(self, before: Mapping[str, Entry | None]) -> list[dict[str, Any]]:
        return file_versions.of(
            list(before), before, self._vault, file_versions.MOST_FILES_OF_A_FIX
        )

    def make_boot_files(self) -> None:
        """What the boot would make for the fixes is made now, where we see it."""
        paths = self._before_the_round()
        if rules := [path for path in paths if _TMPFILES.fullmatch(path) and os.path.isfile(path)]:
            self.run_fix(["systemd-tmpfiles", "--create", *rules], _TMPFILES_SECONDS, "/")

    def earlier_boot_files(self) -> dict[str, str]:
        """By path, a copy of each file in /boot as it was before the reboot's fixes."""
        return {
            path: self._vault.path(entry.content)
            for path, entry in self._before_the_round().items()
            if files.is_within(path, entries.BOOT) and entry and self._vault.has(entry.content)
        }

    @property
    def was_enforcing(self) -> bool:
        return self._start.runtime.sysctls.get(sysctls.ENFORCE) == "1"

    def _round(self) -> list[KeptChange]:
        return list(kept_changes.load_to_undo(dict.fromkeys(self._reboot_after)).values())

    def _before_the_round(self) -> dict[str, Entry | None]:
        return steps.net_changes(step for change in self._round() for step in change.steps)

    def end_fixes(self) -> Runtime:
        """What moves after this is someone else's work."""
        if not (ended := self._ended()):
            ended = Runtime.read()
            self._ledger.settle(ended)
            self._journal.note(
                ended=ended._asdict(), boot=current_boot.boot_id(), audit=LoadedAudit.read()
            )
        return ended

    def _ended(self) -> Runtime | None:
        notes = self._journal.notes
        is_known = notes.get("ended") and notes["boot"] == current_boot.boot_id()
        return Runtime.from_json(notes["ended"]) if is_known else None

    def differences(self) -> dict[str, list[str]]:
        ended = self.end_fixes()
        without = TargetState(ended, [self._delta(self._start, ended)]).whole(ended)
        return {
            "files": list(steps.net_changes(self._journal.steps())),
            **without.differences(ended),
        }

    def edits(self, paths: Sequence[str]) -> list[dict[str, Any]]:
        return file_versions.of(paths, steps.net_changes(self._journal.steps()), self._vault)

    def take_back(self, wanted: Mapping[str, Mapping[str, Any]]) -> dict[str, list[str]]:
        """Undo kept changes, as the first step of this one. A conflict in a setting stops it."""
        undoing = Undoing(wanted, self._vault)
        if edited := undoing.edited():
            return {"edited": edited, "left": []}
        changes, rests = list(undoing.going.values()), undoing.rests
        file_restore = undoing.file_restore(self._journal)
        deltas = [change.delta for change in changes]
        self._journal.note(ended=None, asked_services=True)
        # The package manager runs scripts, so its work is not only what the changes list.
        scope = dict.fromkeys(("packages", "units", "network"), scopes.ALL)
        scope = scopes.joined([scope, *map(scopes.of_keys, deltas)])
        whole = self._restore(
            lambda: TargetState(Runtime.read(), deltas), file_restore, changes, deltas
        )
        self._ledger.begin(scope)
        try:
            left = whole.run()
        finally:
            self._ledger.end(scope)
        self.end_fixes()
        first_step = self._journal.begin(Author.RESTORE)
        self._base = _Start.read(self._snapshotter, first_step, len(self._ledger))
        self._movers = split_change.RuntimeAttribution(self._ledger)
        self.rewritten = rests | rebase_later_changes.rewritten(undoing.going, rests, self._vault)

        def tell() -> None:
            file_restore.write_notices()
            undoing.tell()
            doubts = [name for name in doubts_of(changes) if name not in whole.ended_units]
            self._name_in_doubt(doubts, Copies(store_dir.COPIES, self._vault))

        self.tell_of_undo = tell
        return {"edited": [], "left": left}

    def as_kept(self, labels: Sequence[dict[str, Any]]) -> Iterator[KeptChange]:
        """One for each label. Only an undo that applies fixes again can have several."""
        if not labels:
            return
        delta = self._delta(self._base, Runtime.read())
        removed = any(after is None for _, after in delta["packages"].values())
        notes = self._journal.notes.items()
        by_fix = {n.removeprefix(_FIX_NOTE): about for n, about in notes if n.startswith(_FIX_NOTE)}
        if doubts := self._doubts(self._base, delta):
            by_fix |= {n: {**fix, "doubts": doubts} for n, fix in by_fix.items() if fix["asked"]}
        whole = {"fixes": [fix for label in labels for fix in label["fixes"]]}
        own = self._journal.steps(self._base.first_step)
        rest = KeptChange(whole, own, delta, self._base.rpm if removed else None, by_fix)
        for label in labels[:-1]:
            part, rest = split_change.split(rest, range(len(label["fixes"])))
            yield part._replace(label=label)
        yield rest._replace(label=labels[-1])

    def restore_mounts(self) -> None:
        """Before anything else: under the wrong mount, nothing can be read or written."""
        now, ended = mounts.read(), self._ended()
        before, after = self._start.runtime.mounts, ended.mounts if ended else now
        if self._ledger_is_whole():
            if not ended:
                self._ledger.look({"mounts": scopes.ALL})
            self._mounts = {"mounts": runtime.net("mounts", after, self._ledger.moves())}
        else:
            moved = runtime.pairs(before, after, compare.different(before, after))
            self._mounts = self._after_reboot({"mounts": moved})
        kernel_restore.restore_mounts(
            lambda live: runtime.overlaid(live, runtime.rewound("mounts", live, [self._mounts]))
        )

    def restore(self) -> list[str]:
        """Returns what could not be put back."""
        copies = Copies(store_dir.COPIES, self._vault)
        audit, notes = LoadedAudit.read(), self._journal.notes
        ended = LoadedAudit(*notes["audit"]) if self._ended() and "audit" in notes else audit
        if self._ledger_is_whole() and not self._ledger.has_ordered_audit:
            ended = self._audit
        loaded = list(map(units.start_time, _AUDIT_UNITS))
        with self._restoring(copies) as whole:
            left = whole.run()
        if loaded == list(map(units.start_time, _AUDIT_UNITS)):
            audit = LoadedAudit.read()  # the restore loaded none, so what has moved is others' work
        if (
            self._boot == current_boot.boot_id()
            and not self._audit.with_others_work(ended, audit).load()
        ):
            copies.name("/etc/audit/audit.rules", _AUDIT_LOCKED, None, is_left=True)
        return left

    def restore_files(self) -> None:
        with self._restoring(Copies(store_dir.COPIES, self._vault)) as whole:
            whole.run_for_files()

    @contextlib.contextmanager
    def _restoring(self, copies: Copies) -> Iterator[HostRestore]:
        changes = self._round()
        deltas = [change.delta for change in changes]
        doubts = doubts_of(changes)

        def find_goal() -> TargetState:
            now = Runtime.read() if self._ended() else self.end_fixes()
            own = self._delta(self._start, now) | self._mounts
            doubts.extend(self._doubts(self._start, own))
            return TargetState(now, [*deltas, own])

        file_restore = self._file_restore(changes, copies)
        whole = self._restore(find_goal, file_restore, changes, [*deltas, self._mounts])
        try:
            yield whole
        finally:
            file_restore.write_notices()
            self._name_in_doubt([n for n in doubts if n not in whole.ended_units], copies)

    def flush(self) -> None:
        """So that a power cut after the verdict finds the files as they were judged."""
        folders = {os.path.dirname(step.path) for step in self._journal.steps()}
        points = [
            point for point in mounts.read() if any(files.is_within(f, point) for f in folders)
        ]
        store_dir.flush(store_dir.HOME, *points)
        if entries.BOOT in points:
            menu.flush()

    def _restore(
        self,
        find_goal: Callable[[], TargetState],
        file_restore: FileRestore,
        changes: Sequence[KeptChange],
        deltas: Sequence[Delta],
    ) -> HostRestore:
        databases = [self._start.rpm, *(change.rpm for change in changes if change.rpm)]
        mounted = [
            point
            for delta in deltas
            for point, (before, after) in delta["mounts"].items()
            if len(after or ()) > len(before or ())
        ]

        def has_systemd_looked() -> bool:
            was_asked = bool(changes) or self._has_asked() or self._has_rebooted()
            return was_asked or units.reload_time() != self._reloaded

        return HostRestore(find_goal, file_restore, databases, mounted, has_systemd_looked)

    def _file_restore(self, changes: Sequence[KeptChange], copies: Copies) -> FileRestore:
        earlier = [step for change in changes for step in change.steps]
        return FileRestore(self._journal, self._vault, copies, earlier)

    def _delta(self, start: _Start, now: Runtime) -> Delta:
        """Return the fixes' share in what has changed since `start`, beside files."""
        before, ended, since = start.runtime, self.end_fixes(), start.first_entry
        moves = self._ledger.moves(since)
        if self._ledger_is_whole():
            return fix_effects.shown(before, ended, now, moves, self._ledger.named_units(since))
        delta = fix_effects.whole(before, ended, now)
        if self._began is not None or not self._journal.notes.get("wrote_packages"):
            delta["packages"] = runtime.net("packages", ended.packages, moves)
        return self._after_reboot(delta)

    def _ledger_is_whole(self) -> bool:
        """Tell whether the ledger has seen it all. It has not seen what a boot did."""
        return self._began is not None and not self._has_rebooted()

    def _after_reboot(self, delta: Delta) -> Delta:
        if self._began is None:
            return delta
        own = {*self._before_the_round(), *steps.net_changes(self._journal.steps())}
        own |= self._ledger.named_units()
        return after_reboot.without_others(delta, own, self._began, self._journal.coverage)

    def _doubts(self, start: _Start, delta: Delta) -> list[str]:
        """Name what stays, although a service may have changed it for a fix."""
        if not self._has_asked():
            return []
        edited = {step.path: step.after for step in self._journal.others}
        paths = [
            path
            for path, before in steps.net_changes(self._journal.others).items()
            if not coverage.is_generated(path)
            if not any(entry and entry.is_folder for entry in (before, edited[path]))
        ]
        return [*paths, *fix_effects.unexplained(start.runtime, self.end_fixes(), delta)]

    @staticmethod
    def _name_in_doubt(doubts: Sequence[str], copies: Copies) -> None:
        with contextlib.suppress(OSError):  # the host matters more than the notice
            for name in doubts:
                copies.name(name, IN_DOUBT, None, is_left=True)

    def _has_asked(self) -> bool:
        return bool(self._journal.notes.get("asked_services"))

    def _has_just_asked(self) -> bool:
        """Tell whether the latest fix has contacted a service."""
        return "asked_services" in self._journal.lately_noted

    def _has_rebooted(self) -> bool:
        return bool(self._boot != current_boot.boot_id())
