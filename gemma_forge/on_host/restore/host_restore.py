"""Restore the whole host in stages, and verify the result.

A stage that fails does not stop the others. A restore of the open change and an undo of kept
changes both end here; they differ in the steps and the target state that they pass.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from gemma_forge.on_host.attribution.runtime import Runtime, TargetState
from gemma_forge.on_host.restore import firewall_restore, kernel_restore, unit_restore
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.restore.package_restore import PackageRestore
from gemma_forge.on_host.restore.unit_restore import UnitRestore
from gemma_forge.on_host.store.documents import RpmDatabase

_REBUILD_SECONDS = 600


class HostRestore:
    """One restore of the host's files, packages, units, kernel settings and firewall.

    `find_target` returns the state to reach. It raises while the programs that report the host's
    state are broken. `databases` are saved RPM databases, with the checkpoint's first. `new_mounts`
    are the mount points that the fixes made. `has_systemd_looked` tells whether systemd may have
    read its unit files since the changes began.
    """

    def __init__(
        self,
        find_target: Callable[[], TargetState],
        file_restore: FileRestore,
        databases: Sequence[RpmDatabase],
        new_mounts: Sequence[str],
        has_systemd_looked: Callable[[], bool],
    ) -> None:
        self._find_target = find_target
        self._files = file_restore
        self._packages = PackageRestore(file_restore, databases)
        self._units = UnitRestore(file_restore, has_systemd_looked)
        self._new_mounts = new_mounts
        self._target: TargetState | None = None
        self._restored: set[str] = set()  # the paths that have been written so far
        self._left: list[str] = []  # what has failed, or still differs, in this pass

    @property
    def ended_units(self) -> set[str]:
        """The units that were stopped because the restore removed their unit files or programs."""
        return self._units.ended_units

    def run(self) -> list[str]:
        """Restore the host, in up to three passes. Return what still differs after the last."""
        # Without a target, a pass repairs only the files and the RPM database. That may bring back
        # the very programs that the next pass needs.
        for _ in range(3):
            self._left = []
            with self._noting_failure():
                self._target = self._target or self._find_target()
            if self._target:
                stages = self._stages(self._target)
            else:
                stages = [self._restore_files, self._packages.mend_database]
            for stage in stages:
                with self._noting_failure():
                    stage()
            if not self._left:
                break
        return list(dict.fromkeys(self._left))

    def run_for_files(self) -> None:
        """Restore only the files, before a reboot. After it, `run` does the rest and verifies."""
        with self._noting_failure():
            self._restore_files()

    def _stages(self, target: TargetState) -> list[Callable[[], None]]:
        """List the stages of one pass.

        Packages come before files, so that the file stage also corrects what dnf has written. Units
        come after files, so that services read their restored settings. The firewall comes last,
        because starting or stopping a unit may change it.
        """
        return [
            lambda: kernel_restore.restore_mounts(lambda now: target.part("mounts", now)),
            lambda: unit_restore.stop_started(target),
            lambda: firewall_restore.drop_new_tables(target),  # before its package can go
            lambda: self._packages.restore_by_name(target),
            self._restore_files,
            lambda: self._packages.restore_database(target),
            self._rebuild,
            lambda: unit_restore.reload_policies(target, self._restored),
            lambda: kernel_restore.restore_sysctls(target),
            lambda: unit_restore.cancel_shutdown(target),
            lambda: self._units.run(target, self._restored),
            lambda: kernel_restore.restore_network(target),
            lambda: firewall_restore.restore(target),
            lambda: self._verify(target),
        ]

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Add any error of the block to what is left, and go on."""
        try:
            yield
        except Exception as error:  # noqa: BLE001  no fault may keep the rest from coming back
            self._left.append(str(error) if isinstance(error, OSError) else repr(error))

    def _restore_files(self) -> None:
        restored, failed = self._files.run(self._new_mounts)
        self._restored.update(restored)
        self._left += failed

    def _rebuild(self) -> None:
        """Have programs generate their files again from the restored sources, in an undo."""
        if managed_files := self._files.managed_files:
            self._left += managed_files.rebuild(
                lambda argv: self._files.run_command(argv, _REBUILD_SECONDS)
            )

    def _verify(self, target: TargetState) -> None:
        """Read the host's state again, and add all that differs from the target to what is left."""
        now = Runtime.read()
        self._units.leave_stopped_by_others(target, now.units)
        wanted = target.whole(now)._replace(packages=self._packages.wanted(target, now.packages))
        self._left += [item for items in wanted.differences(now).values() for item in items]
