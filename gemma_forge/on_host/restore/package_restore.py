"""Restore the set of installed packages.

dnf goes first, so that the packages' scriptlets run. It may fail, or no repository may have the old
version. Then the packages' files still come back with all other files, and a saved copy of the RPM
database makes rpm agree with them.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from gemma_forge.on_host.attribution.runtime import TargetState
from gemma_forge.on_host.restore import firewall_restore, writer
from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.store.documents import RpmDatabase
from gemma_forge.on_host.system import packages, units
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.undo.package_undo import PackageUndo

_DNF_SECONDS = 600


class PackageRestore:
    """Restores packages through dnf, or else from one of the saved RPM `databases`.

    The first of those is the checkpoint's.
    """

    def __init__(self, file_restore: FileRestore, databases: Sequence[RpmDatabase]) -> None:
        self._files = file_restore
        self._databases = databases
        self._other_versions: set[str] = set()  # wanted packages for which another version came

    def wanted(self, target: TargetState, now: dict[str, str]) -> dict[str, str]:
        """Return the packages that should be installed, given those that are installed `now`."""
        wanted = target.part("packages", now)
        return {key: name for key, name in wanted.items() if key not in self._other_versions}

    def restore_by_name(self, target: TargetState) -> None:
        """Remove and install packages by name, so that scriptlets run.

        Exact versions come back with the files, where a saved database lists them.
        """
        now, managed_files = packages.installed(), self._files.managed_files
        wanted = self.wanted(target, now)
        added = sorted(set(now.values()) - set(wanted.values()))
        if added and packages.broken_by_removing(added):
            # dnf would also remove the packages that need these, so it is not run. If a saved
            # database fits, they go with the other files. Otherwise they stay, with their files.
            if not self._database_with(wanted):
                self._files.spare(packages.files_of(added))
        elif added:
            self._dnf(
                target, ["remove", "--setopt=clean_requirements_on_remove=False"], added, wanted
            )
        if removed := sorted(set(wanted.values()) - set(now.values())):
            self._dnf(target, ["install", "--setopt=install_weak_deps=False"], removed, wanted)
        if managed_files and wanted != now:
            self._settle_versions(target, removed, managed_files.packages)

    def restore_database(self, target: TargetState) -> None:
        """Write a saved database where dnf has failed, if one lists exactly the wanted packages.

        None does if someone else has installed or removed a package meanwhile.
        """
        now = packages.installed()
        wanted = self.wanted(target, now)
        if wanted != now and (saved := self._database_with(wanted)):
            self._write_database(saved)

    def mend_database(self) -> None:
        """Write the checkpoint's database if rpm runs, but cannot read the present one."""
        if run(["rpm", "--version"]).status == 0 and run(["rpm", "--query", "--all"]).status:
            self._write_database(self._databases[0])

    def _settle_versions(
        self, target: TargetState, reinstalled: list[str], package_undo: PackageUndo
    ) -> None:
        """Accept the versions that dnf offers if no saved database fits. Only an undo does."""
        now = packages.installed()
        wanted = self.wanted(target, now)
        if not self._database_with(wanted):
            others = packages.other_versions(wanted, now)
            newer = {key for key in others if wanted[key] in reinstalled}
            if older := sorted(others.keys() - newer):  # a fix has updated them
                self._dnf(target, ["downgrade"], older, wanted)
            self._other_versions |= newer
            self._files.spare(package_undo.files_removed_with(wanted[key] for key in newer))
            if newer or package_undo.is_by_name:
                self._files.keep_work_of_commands()

    def _dnf(
        self, target: TargetState, words: list[str], names: list[str], wanted: dict[str, str]
    ) -> None:
        """Run dnf on these packages.

        dnf does all or nothing. If it fails and no saved database can stand in, each package is
        tried alone.
        """
        with contextlib.suppress(OSError), firewall_restore.sparing(target):
            failed = self._files.run_command(["dnf", *words, "-y", *names], _DNF_SECONDS).status
            if failed and len(names) > 1 and not self._database_with(wanted):
                for name in names:
                    self._files.run_command(["dnf", *words, "-y", name], _DNF_SECONDS)

    def _database_with(self, wanted: dict[str, str]) -> RpmDatabase | None:
        """Find the saved database that lists exactly these packages.

        None fits once an undo has left files to dnf, because the files would not match it.
        """
        if self._files.managed_files and self._files.managed_files.packages.is_by_name:
            return None
        return next((saved for saved in self._databases if saved.packages == wanted), None)

    def _write_database(self, saved: RpmDatabase) -> None:
        folder = packages.database_folder()
        os.makedirs(folder, 0o755, exist_ok=True)
        for path in {f"{folder}/{name}" for name in os.listdir(folder)} - saved.files.keys():
            store_dir.remove(path)
        for path, state in saved.files.items():
            if state.is_file:
                writer.replace(path, state, self._files.vault)
        if units.is_active("fapolicyd.service"):
            run(["fapolicyd-cli", "--update"])  # fapolicyd hears only of what dnf does
