"""Restore the open change: gather what its fixes did, and hand that to `restore.host_restore`.

A checkpoint for a reboot has kept changes on trial. Those are restored together with it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from gemma_forge.on_host.attribution import runtime
from gemma_forge.on_host.attribution.runtime import Delta, Runtime, TargetState
from gemma_forge.on_host.checkpoint.open_change import OpenChange
from gemma_forge.on_host.restore import kernel_restore
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.restore.host_restore import HostRestore
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.copies import Copies
from gemma_forge.on_host.store.documents import KeptChange
from gemma_forge.on_host.system import units
from gemma_forge.on_host.system.loaded_audit import LoadedAudit
from gemma_forge.on_host.undo import in_doubt
from gemma_forge.protocol.messages.changes import Notice

_AUDIT_UNITS = ("auditd.service", "audit-rules.service")  # each loads the rules as it starts
_AUDIT_LOCKED = (
    "the file is as it was, but the kernel keeps the fix's audit settings until the next boot"
)


def restore_mounts(change: OpenChange) -> Delta:
    """Restore the mounts that the fixes changed, and return those changes for `restore`.

    This comes before all else, because under a wrong mount not even the store may be writable.
    """
    delta = change.runtime.mounts_delta()
    kernel_restore.restore_mounts(
        lambda live: runtime.overlaid(live, runtime.rewound("mounts", live, [delta]))
    )
    return delta


def restore(change: OpenChange, mounts_delta: Delta) -> list[str]:
    """Restore everything else, verify the host, and return what is still different."""
    copies = Copies(store_dir.COPIES, change.vault)
    audit_now = LoadedAudit.read()
    audit_after_fixes = change.runtime.audit_after_fixes(audit_now)
    started = list(map(units.start_time, _AUDIT_UNITS))
    with _restoring(change, mounts_delta, copies) as host_restore:
        left = host_restore.run()
    if started == list(map(units.start_time, _AUDIT_UNITS)):
        # The restore has loaded no audit rules, so any that changed meanwhile are someone else's.
        audit_now = LoadedAudit.read()
    if not change.manifest.has_rebooted():
        wanted = change.manifest.audit.with_others_work(audit_after_fixes, audit_now)
        if not wanted.load():
            copies.add_notice(Notice("/etc/audit/audit.rules", _AUDIT_LOCKED, None, left=True))
    return left


def restore_files(change: OpenChange) -> None:
    """Restore only the files, before a reboot. After it, `restore` does the rest."""
    with _restoring(change, {"mounts": {}}, Copies(store_dir.COPIES, change.vault)) as host_restore:
        host_restore.run_for_files()


def host_restore_for(
    change: OpenChange,
    find_target: Callable[[], TargetState],
    file_restore: FileRestore,
    going: Sequence[KeptChange],
    deltas: Sequence[Delta],
) -> HostRestore:
    """Set up a restore under the open checkpoint. An undo uses this too.

    `going` are the kept changes that it removes, and `deltas` say which mounts the fixes made.
    """
    manifest = change.manifest
    databases = [manifest.start.rpm, *(kept.rpm for kept in going if kept.rpm)]
    new_mounts = [
        point
        for delta in deltas
        for point, (before, after) in delta["mounts"].items()
        if len(after or ()) > len(before or ())
    ]

    def has_systemd_looked() -> bool:
        """Tell whether systemd may have read its unit files since the fixes began."""
        if going or change.runtime.has_contacted_service() or manifest.has_rebooted():
            return True
        return units.reload_time() != manifest.reloaded

    return HostRestore(find_target, file_restore, databases, new_mounts, has_systemd_looked)


@contextlib.contextmanager
def _restoring(change: OpenChange, mounts_delta: Delta, copies: Copies) -> Iterator[HostRestore]:
    """Set up the restore of the open change, and write its notices once the block has run it."""
    on_trial, start = change.changes_on_trial(), change.manifest.start
    deltas = [kept.delta for kept in on_trial]
    doubtful = in_doubt.names_in(on_trial)

    def find_target() -> TargetState:
        now = Runtime.read() if change.runtime.noted_end() else change.runtime.end_fixes()
        own = change.runtime.delta(start, now) | mounts_delta
        doubtful.extend(change.runtime.in_doubt(start, own))
        return TargetState(now, [*deltas, own])

    earlier = [step for kept in on_trial for step in kept.steps]
    file_restore = FileRestore(change.journal, change.vault, copies, earlier)
    host_restore = host_restore_for(
        change, find_target, file_restore, on_trial, [*deltas, mounts_delta]
    )
    try:
        yield host_restore
    finally:
        file_restore.write_notices()
        in_doubt.write_notices([n for n in doubtful if n not in host_restore.ended_units], copies)
