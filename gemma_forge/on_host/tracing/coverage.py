"""How much of a fix's work in each place is taken back. See docs/safety.md."""

from __future__ import annotations

import enum
import glob
import os
import re
from collections.abc import Sequence

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import files


class Cover(enum.Enum):
    ALL = "everything"
    DELETIONS = "owners, modes, renames and deletions; what the fix wrote stays"
    ACCESS = "owners, modes and renames"
    NONE = "nothing"
    PACKAGES = "nothing by file: the package manager is asked"
    OURS = "a fix may not write here"


def _under(folder: str, names: str, cover: Cover) -> dict[str, Cover]:
    return {f"{folder}/{name}": cover for name in names.split()}


# The deepest entry above a path decides.
_AREAS = {
    **_under("", "proc sys", Cover.NONE),
    **_under("", "dev run", Cover.ACCESS),
    **_under("/dev", "null zero random urandom", Cover.ALL),
    **_under("/run", "nologin systemd/system", Cover.ALL),
    "/tmp": Cover.DELETIONS,
    **_under("/var", "log tmp spool", Cover.DELETIONS),
    **_under("/var/spool", "cron at", Cover.ALL),
    **_under("/var", "cache lib/dnf lib/sss lib/fapolicyd", Cover.ACCESS),
    **_under("/var/lib", "containerd containers docker kubelet rancher", Cover.NONE),
    **dict.fromkeys((store_dir.WATCHDOG_FILE, store_dir.WATCHDOG_LINK), Cover.NONE),
}
# Where systemd, firewalld, NetworkManager and PostgreSQL write settings when a fix asks them to.
_SERVICE_SETTINGS = (
    "/etc",
    "/run/nologin",
    "/run/systemd/system",
    "/var/lib/pgsql/data/*.conf",
    "/var/lib/pgsql/*/data/*.conf",
)
_SYSTEM = re.compile(r"/(etc|boot|usr(?!/local/))/")
# Programs rewrite these by themselves, so a new version is nobody's edit.
_GENERATED = re.compile(
    r"(\.pyc|/__pycache__|\.cache|/\.updated|/(passwd|g?shadow|group|sub[ug]id)-"
    r"|/(audit/audit|fapolicyd/compiled)\.rules(\.prev)?|/aliases\.db)$"
)


def app_data_fault(path: str, real_path: str) -> str | None:
    """Say why the path cannot be the app's data, whose content is never restored.

    `real_path` is where the host's symbolic links lead.
    """
    if not path.startswith("/"):
        return f"{path!r} is not a full path on the target"
    if real_path in ("/", "/etc", "/usr"):
        named = path if path == real_path else f"{path}, which is {real_path},"
        return f"with {named} as data, no change could be restored"
    return None


def is_system(path: str) -> bool:
    return bool(_SYSTEM.match(path))


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path)) and not path.startswith(("/home/", "/root/"))


def rpm_folder() -> str:
    return os.path.realpath("/var/lib/rpm")


class Coverage:
    def __init__(self, areas: dict[str, Cover], settings: Sequence[str] = ()) -> None:
        self._areas = {os.path.realpath(path): cover for path, cover in areas.items()}
        self.settings = settings  # files and folders that services write to for a fix

    @classmethod
    def of_host(cls, app_data: Sequence[str], content: Sequence[str]) -> Coverage:
        """The scanner's `content` is covered wherever it lies."""
        coverage = cls(
            {
                rpm_folder(): Cover.PACKAGES,
                **dict.fromkeys(app_data, Cover.ACCESS),
                **dict.fromkeys(content, Cover.ALL),
                **dict.fromkeys((store_dir.HOME, store_dir.COPIES), Cover.OURS),
            },
            [path for name in _SERVICE_SETTINGS for path in glob.glob(name) or [name]],
        )
        coverage._areas = _AREAS | coverage._areas
        return coverage

    def of(self, path: str) -> Cover:
        while path and path not in self._areas:
            path = path.rpartition("/")[0]
        return self._areas.get(path, Cover.ALL)

    def holds_ours(self, folder: str) -> bool:
        ours = (path for path, cover in self._areas.items() if cover is Cover.OURS)
        return any(files.is_within(path, folder) for path in ours)

    def is_setting(self, path: str) -> bool:
        return any(files.is_within(path, top) for top in self.settings)

    def meets_settings(self, path: str) -> bool:
        """Also a folder above some."""
        return self.is_setting(path) or any(files.is_within(top, path) for top in self.settings)
