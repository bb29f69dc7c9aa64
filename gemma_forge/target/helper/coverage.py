"""Which files a checkpoint covers, and which are the application's data. See docs/safety.md."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat

# Everything in these is restored.
SYSTEM = (
    "/etc",
    "/usr",
    "/boot",
    "/var/spool/cron",
    "/var/lib/aide",
    "/var/lib/alternatives",
    "/var/lib/authselect",
    "/var/lib/selinux",
)
# These mix programs with data.
MIXED = ("/usr/local", "/opt", "/srv", "/var/www", "/home", "/root")
# Only owners and modes are restored here.
LOGS = ("/var/log",)

_LOCAL_FILE_SYSTEMS = {"xfs", "ext2", "ext3", "ext4", "btrfs", "zfs", "vfat"}
_LARGEST_PROGRAM = 256 << 20
_DATA_FOLDER = re.compile(r"/\.?(data|db|logs?|cache|tmp|backups?|uploads?|spool)$")
_DATA_FILE = re.compile(r"(\.(db|sqlite3?|log|csv|jsonl|dat|pid)|-(wal|shm|journal)|history|hst)$")
_PROGRAM_FILE = re.compile(r"\.(py|sh|rb|pl|php|js|jar|so|conf|cfg|ini|toml|ya?ml|service|env)$")
_LOGIN_FILE = re.compile(r"(/root|/home/[^/]+)(/\.[^/]+|/\.ssh/.+)?")


def _under(path: str, roots: tuple[str, ...]) -> bool:
    return any(path == root or path.startswith(root + "/") for root in roots)


class Coverage:
    """Decides for one walk of the file system."""

    def __init__(
        self,
        system: tuple[str, ...] = SYSTEM,
        mixed: tuple[str, ...] = MIXED,
        logs: tuple[str, ...] = LOGS,
    ) -> None:
        self._mixed = mixed
        self._logs = logs
        self.roots = [*system, *(root for root in mixed if not _under(root, system)), *logs]
        self._foreign = _foreign_mounts()
        self._being_written = _open_for_writing()

    def skips(self, path: str) -> bool:
        return path in self._foreign

    def enters(self, folder: str) -> bool:
        return not (_DATA_FOLDER.search(folder) and _under(folder, self._mixed))

    def is_data(self, path: str, info: os.stat_result) -> bool:
        """When in doubt it is data: a probe notices a broken program, but not a lost row."""
        if _under(path, self._logs):
            return True
        if not _under(path, self._mixed):
            return False
        if path in self._being_written or _DATA_FILE.search(path) or not self.enters(path):
            return True
        if info.st_size > _LARGEST_PROGRAM:
            return True
        executable = stat.S_ISREG(info.st_mode) and info.st_mode & stat.S_IXUSR
        program = executable or _PROGRAM_FILE.search(path) or _LOGIN_FILE.fullmatch(path)
        return not (program or info.st_uid == 0)


def _foreign_mounts() -> set[str]:
    """Network shares and memory file systems are not this host's to restore."""
    with open("/proc/self/mounts", errors="surrogateescape") as table:
        rows = [line.split() for line in table]
    return {row[1].replace("\\040", " ") for row in rows if row[2] not in _LOCAL_FILE_SYSTEMS}


def _open_for_writing() -> set[str]:
    found = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):  # processes come and go
            if os.lstat(link).st_mode & stat.S_IWUSR:
                found.add(os.readlink(link))
    return found
