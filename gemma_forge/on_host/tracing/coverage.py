"""Say, for each place on the host, how much of a fix's work there can be restored.

By default everything can. The exceptions are places whose content belongs to running programs, such
as logs, caches and the app's data. The tracer asks before it records a step.
docs/reference/safety.md has the same table for users.
"""

from __future__ import annotations

import enum
import glob
import os
import re
from collections.abc import Sequence

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import files, packages


class CoverageLevel(enum.Enum):
    """What a restore brings back in one place."""

    ALL = "everything"
    DELETIONS = "owners, modes, renames and deletions; what the fix wrote stays"
    ACCESS = "owners, modes and renames"
    NONE = "nothing"
    PACKAGES = "nothing by file: the package manager is asked"
    STORE = "a fix may not write here"


def _under(folder: str, names: str, level: CoverageLevel) -> dict[str, CoverageLevel]:
    return {f"{folder}/{name}": level for name in names.split()}


# The entry for the nearest folder above a path decides. Without one, the level is ALL.
_AREAS = {
    **_under("", "proc sys", CoverageLevel.NONE),
    **_under("", "dev run", CoverageLevel.ACCESS),
    **_under("/dev", "null zero random urandom", CoverageLevel.ALL),
    **_under("/run", "nologin systemd/system", CoverageLevel.ALL),
    "/tmp": CoverageLevel.DELETIONS,
    **_under("/var", "log tmp spool", CoverageLevel.DELETIONS),
    **_under("/var/spool", "cron at", CoverageLevel.ALL),
    **_under("/var", "cache lib/dnf lib/sss lib/fapolicyd", CoverageLevel.ACCESS),
    **_under("/var/lib", "containerd containers docker kubelet rancher", CoverageLevel.NONE),
    **dict.fromkeys((store_dir.WATCHDOG_FILE, store_dir.WATCHDOG_LINK), CoverageLevel.NONE),
}
# Those of these areas whose content a program makes anew when it is gone.
_SCRATCH = re.compile(r"/(proc|sys|dev|run|tmp|var/(tmp|cache|lib/(dnf|sss|fapolicyd)))")
# Where systemd, firewalld, NetworkManager and PostgreSQL write settings when a fix asks them to.
_SERVICE_SETTINGS = (
    "/etc",
    "/run/nologin",
    "/run/systemd/system",
    "/var/lib/pgsql/data/*.conf",
    "/var/lib/pgsql/*/data/*.conf",
)
_SYSTEM = re.compile(r"/(etc|boot|usr(?!/local/))/")
# Programs rewrite these files by themselves, so a new version is nobody's edit.
_GENERATED = re.compile(
    r"(\.pyc|/__pycache__|\.cache|/\.updated|/(passwd|g?shadow|group|sub[ug]id)-"
    r"|/(audit/audit|fapolicyd/compiled)\.rules(\.prev)?|/aliases\.db)$"
)


def is_system(path: str) -> bool:
    """Tell whether the path is under /etc, /boot or /usr, but not under /usr/local."""
    return bool(_SYSTEM.match(path))


def is_generated(path: str) -> bool:
    """Tell whether the path is a cache or a backup that a program rewrites by itself."""
    return bool(_GENERATED.search(path)) and not path.startswith(("/home/", "/root/"))


class Coverage:
    """The coverage level of every path, and the places where services write settings."""

    def __init__(self, areas: dict[str, CoverageLevel], settings: Sequence[str] = ()) -> None:
        self._areas = {os.path.realpath(path): level for path, level in areas.items()}
        self.settings = settings  # the files and folders that services write to for a fix

    @classmethod
    def of_host(cls, app_data: Sequence[str], content: Sequence[str]) -> Coverage:
        """Return the coverage of a real host.

        `app_data` are the app's own files, whose content is never restored. `content` are the paths
        of the SCAP content, which is fully covered wherever it lies.
        """
        coverage = cls(
            {
                packages.database_folder(): CoverageLevel.PACKAGES,
                **dict.fromkeys(app_data, CoverageLevel.ACCESS),
                **dict.fromkeys(content, CoverageLevel.ALL),
                **dict.fromkeys((store_dir.HOME, store_dir.COPIES), CoverageLevel.STORE),
            },
            [path for name in _SERVICE_SETTINGS for path in glob.glob(name) or [name]],
        )
        coverage._areas = _AREAS | coverage._areas
        return coverage

    def of(self, path: str) -> CoverageLevel:
        """Return the level of this path."""
        return self._areas.get(self._area_of(path), CoverageLevel.ALL)

    def holds_data(self, path: str) -> bool:
        """Tell whether the path has content that is worth keeping, and that no restore covers."""
        is_scratch = _SCRATCH.fullmatch(self._area_of(path))
        return self.of(path) is not CoverageLevel.ALL and not is_scratch

    def _area_of(self, path: str) -> str:
        while path and path not in self._areas:
            path = path.rpartition("/")[0]
        return path

    def holds_store(self, folder: str) -> bool:
        """Tell whether our store or our copies lie in this folder."""
        own_folders = (path for path, level in self._areas.items() if level is CoverageLevel.STORE)
        return any(files.is_within(path, folder) for path in own_folders)

    def is_setting(self, path: str) -> bool:
        """Tell whether the path lies where services write settings."""
        return any(files.is_within(path, top) for top in self.settings)

    def meets_settings(self, path: str) -> bool:
        """Tell whether the path lies where services write settings, or is a folder above that."""
        return self.is_setting(path) or any(files.is_within(top, path) for top in self.settings)
