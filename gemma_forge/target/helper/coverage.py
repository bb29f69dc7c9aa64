"""Which files a checkpoint covers, and which are the application's data. See docs/safety.md."""

from __future__ import annotations

import collections
import contextlib
import enum
import glob
import itertools
import math
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import store


class Cover(enum.Enum):
    WHOLE = "everything is restored"
    MIXED = "programs and settings are restored; of data, only owner and mode"
    DATA = "only owners and modes are restored"
    FOLDER = "only the folder's own owner and mode are restored"
    NONE = "never looked at"


def _under(folder: str, names: str, cover: Cover) -> dict[str, Cover]:
    return {f"{folder}/{name}": cover for name in names.split()}


# The deepest entry above a path decides.
AREAS = {
    "/": Cover.MIXED,
    **_under("", "etc usr boot", Cover.WHOLE),
    **_under("", "dev run tmp mnt media", Cover.FOLDER),
    **_under("", "proc sys", Cover.NONE),
    **_under("/dev", "null zero random urandom", Cover.WHOLE),
    "/dev/shm": Cover.FOLDER,
    **_under("/run", "nologin systemd/system", Cover.WHOLE),
    "/usr/local": Cover.MIXED,
    "/var/log": Cover.DATA,
    "/var": Cover.DATA,
    **_under("/var", "www opt", Cover.MIXED),
    **_under("/var", "tmp cache spool", Cover.FOLDER),
    **_under("/var/spool", "cron at", Cover.WHOLE),
    **_under("/var/lib", "aide alternatives authselect selinux", Cover.WHOLE),
    **_under("/var/lib", "containerd containers docker kubelet rancher", Cover.NONE),
    **dict.fromkeys((store.HOME, store.WATCHDOG_FILE, store.WATCHDOG_LINK), Cover.NONE),
}
SETTINGS_AMONG_DATA = ("/var/lib/pgsql/data/*.conf", "/var/lib/pgsql/*/data/*.conf")

MOST_DATA_ENTRIES = 20_000  # in each area, nearest to its top first
LARGEST_PROGRAM = 256 << 20
LARGEST_DOCUMENT = 16 << 20
DISKS = {"xfs", "ext2", "ext3", "ext4", "btrfs", "zfs", "vfat"}
_MEMORY = {"tmpfs", "devtmpfs"}
_DATA_FOLDER = re.compile(r"/\.?(data|db|logs?|cache|tmp|backups?|uploads?|spool)$")
_DATA_FILE = re.compile(r"(\.(db|sqlite3?|log|csv|jsonl|dat|pid)|-(wal|shm|journal)|history|hst)$")
_PROGRAM_FILE = re.compile(
    r"\.(py|sh|rb|pl|php|js|jar|war|class|so|html|css|conf|cfg|ini|toml|ya?ml|properties|service"
    r"|env)$"
)
_LOGIN_FILE = re.compile(r"(/root|/home/[^/]+)(/\.[^/]+|/\.ssh/.+)?")

Found = tuple[str, os.stat_result, Cover]


class Coverage:
    """Decides for one walk. `quiet_since` is when the last fix ended."""

    def __init__(self, areas: Mapping[str, Cover], quiet_since: float = math.inf) -> None:
        self._areas = areas
        self._quiet_since = quiet_since
        with open("/proc/self/mounts", errors="surrogateescape") as table:
            self._mounts = {row[1].replace("\\040", " "): row[2] for row in map(str.split, table)}
        self._being_written = _open_for_writing()
        self._service_accounts = _service_accounts()

    def walk(self) -> Iterator[Found]:
        """Network shares and the like are not this host's to restore, and may hang."""
        for top, cover in self._areas.items():
            local = top == "/" or self._mounts.get(top, "xfs") in DISKS | _MEMORY
            if local and cover is not Cover.NONE:
                yield from self._walk(top, cover)

    def _walk(self, top: str, cover: Cover) -> Iterator[Found]:
        pending = collections.deque([(top, cover)])
        room = MOST_DATA_ENTRIES
        while pending:
            path, cover = pending.popleft()
            try:
                info = os.lstat(path)
                names = []
                if stat.S_ISDIR(info.st_mode) and cover is not Cover.FOLDER:
                    if cover is Cover.MIXED and _DATA_FOLDER.search(path):
                        cover = Cover.DATA
                    names = _names(path, room if cover is Cover.DATA else None)
            except (FileNotFoundError, NotADirectoryError):
                continue
            yield path, info, cover
            room -= len(names) if cover is Cover.DATA else 0
            for child in (f"{path.rstrip('/')}/{name}" for name in names):
                if child not in self._areas and self._mounts.get(child, "xfs") in DISKS:
                    pending.append((child, cover))

    def is_data(self, found: Found, *, is_new: bool) -> bool:
        """When in doubt it is data: a probe notices a broken program, but not a lost row."""
        path, info, cover = found
        if stat.S_ISSOCK(info.st_mode):
            return True
        if cover is not Cover.MIXED:
            return cover is not Cover.WHOLE
        if path in self._being_written or _DATA_FILE.search(path):
            return True
        if info.st_uid == 0 or _is_program(path, info):
            return info.st_size > LARGEST_PROGRAM
        if is_new:
            return True
        owned_by_service = info.st_uid in self._service_accounts
        return stat.S_ISREG(info.st_mode) and (owned_by_service or info.st_size > LARGEST_DOCUMENT)

    def written_by_others(self, found: Found) -> bool:
        """What was written while no fix ran is the app's or a person's."""
        path, info, cover = found
        late = cover is Cover.MIXED and info.st_ctime > self._quiet_since
        return late and stat.S_ISREG(info.st_mode) and not _is_program(path, info)


def _names(folder: str, limit: int | None) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.name for entry in itertools.islice(entries, limit)]


def _is_program(path: str, info: os.stat_result) -> bool:
    executable = stat.S_ISREG(info.st_mode) and info.st_mode & stat.S_IXUSR
    return bool(executable or _PROGRAM_FILE.search(path) or _LOGIN_FILE.fullmatch(path))


def _open_for_writing() -> set[str]:
    found = set()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):  # processes come and go
            if os.lstat(link).st_mode & stat.S_IWUSR:
                found.add(os.readlink(link))
    return found


def _service_accounts() -> set[int]:
    return {int(status["Uid"].split()[0]) for status in service_processes()} - {0}


def service_processes() -> Iterator[dict[str, str]]:
    """The kernel's status of each process that belongs to a system service."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"/system.slice/" in (folder / "cgroup").read_bytes():
                status = (folder / "status").read_text(errors="replace")
                yield dict(re.findall(r"^(\w+):\t(.*)$", status, re.MULTILINE))
