"""Work out which changes of the host's state, other than files, are the open change's work.

That state is the packages, units, sysctls, mounts, firewall and network, and the answer is a
`Delta`. Usually the ledger has seen each order of the fixes, and the delta is the sum of those. But
a reboot sets all this state up again, unseen. After one, the delta is all that differs from the
checkpoint, less what comes from someone else's files.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from gemma_forge.on_host.attribution import after_reboot, fix_effects, runtime, scopes
from gemma_forge.on_host.attribution.ledger import Ledger
from gemma_forge.on_host.attribution.runtime import Delta, Runtime
from gemma_forge.on_host.checkpoint.manifest import Manifest, StartingPoint
from gemma_forge.on_host.store import legacy
from gemma_forge.on_host.system import compare, current_boot, mounts
from gemma_forge.on_host.system.loaded_audit import LoadedAudit
from gemma_forge.on_host.tracing import coverage, steps
from gemma_forge.on_host.tracing.journal import CONTACTED_SERVICE, Journal


class EndOfFixes(NamedTuple):
    """The host's state just after the latest fix. What changes later is someone else's work."""

    runtime: Runtime
    audit: LoadedAudit


class RuntimeAttribution:
    """Attributes changes of state to the fixes.

    It answers from the journal and the ledger, so the watchdog gets the same answers.
    `paths_on_trial` returns the paths of the kept changes that a reboot is trying.
    """

    def __init__(
        self,
        manifest: Manifest,
        journal: Journal,
        ledger: Ledger,
        paths_on_trial: Callable[[], Collection[str]],
    ) -> None:
        self._manifest = manifest
        self._journal = journal
        self._ledger = ledger
        self._paths_on_trial = paths_on_trial

    def end_fixes(self) -> Runtime:
        """Note the host's state as the end of the fixes, unless one is noted. Return that state.

        The next fix, or an undo, clears the note.
        """
        if end := self.noted_end():
            return end.runtime
        ended = Runtime.read()
        self._ledger.settle(ended)
        self._journal.note(
            ended=ended._asdict(), boot=current_boot.boot_id(), audit=LoadedAudit.read()
        )
        return ended

    def noted_end(self) -> EndOfFixes | None:
        """Return what `end_fixes` has noted, unless a fix has run or the host has booted since."""
        notes = self._journal.notes
        if notes.get("ended") and notes["boot"] == current_boot.boot_id():
            return EndOfFixes(Runtime.from_json(notes["ended"]), LoadedAudit(*notes["audit"]))
        return None

    def has_contacted_service(self) -> bool:
        """Tell whether any fix of the change has contacted a service."""
        return bool(self._journal.notes.get(CONTACTED_SERVICE))

    def delta(self, start: StartingPoint, now: Runtime) -> Delta:
        """Return what the fixes have changed since `start`. This calls `end_fixes`."""
        before, ended, since = start.runtime, self.end_fixes(), start.first_entry
        moves = self._ledger.moves(since)
        if self._ledger_is_whole():
            return fix_effects.shown(before, ended, now, moves, self._ledger.named_units(since))
        delta = fix_effects.whole(before, ended, now)
        if not legacy.claims_all_packages(self._journal.notes):
            delta["packages"] = runtime.net("packages", ended.packages, moves)
        return self._without_others_work(delta)

    def mounts_delta(self) -> Delta:
        """Return the mounts that the fixes have changed. This works even if no program can run."""
        now, end = mounts.read(), self.noted_end()
        before, after = self._manifest.start.runtime.mounts, end.runtime.mounts if end else now
        if self._ledger_is_whole():
            if not end:
                self._ledger.look({"mounts": scopes.ALL})
            return {"mounts": runtime.net("mounts", after, self._ledger.moves())}
        moved = runtime.pairs(before, after, compare.different(before, after))
        return self._without_others_work({"mounts": moved})

    def audit_after_fixes(self, now: LoadedAudit) -> LoadedAudit:
        """Return the kernel's audit rules as the fixes left them. `now` are the present ones."""
        if self._ledger_is_whole() and not self._ledger.has_ordered_audit:
            return self._manifest.audit
        end = self.noted_end()
        return end.audit if end else now

    def in_doubt(self, start: StartingPoint, delta: Delta) -> list[str]:
        """Name what changed while the fixes ran and is not in their `delta` or their steps.

        It stays as it is. It is named only if a fix contacted a service, which may have done it.
        """
        if not self.has_contacted_service():
            return []
        edited = {step.path: step.after for step in self._journal.others}
        paths = [
            path
            for path, before in steps.net_changes(self._journal.others).items()
            if not coverage.is_generated(path)
            if not any(state and state.is_folder for state in (before, edited[path]))
        ]
        return [*paths, *fix_effects.unexplained(start.runtime, self.end_fixes(), delta)]

    def _ledger_is_whole(self) -> bool:
        """Tell whether the ledger has seen all that the fixes did. It cannot see into a boot."""
        return self._manifest.began_ns is not None and not self._manifest.has_rebooted()

    def _without_others_work(self, delta: Delta) -> Delta:
        """Remove from a delta what the boot took from files that only someone else has changed."""
        began_ns = self._manifest.began_ns
        if began_ns is None:
            return delta
        own = {*self._paths_on_trial(), *steps.net_changes(self._journal.steps())}
        own |= self._ledger.named_units()
        return after_reboot.without_others(delta, own, began_ns, self._journal.coverage)
