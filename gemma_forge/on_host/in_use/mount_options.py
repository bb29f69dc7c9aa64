"""Programs that `noexec` would stop, or from which `nosuid` would take their rights.

The evidence is a running process, a unit's command, a cron job, an entry of the journal, or a
program in a folder for temporary files that was opened lately. A script that is handed to its
interpreter, as in `sh /tmp/job`, is no evidence, because `noexec` does not stop it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping, Sequence

from gemma_forge.on_host.in_use.use import MOST_NAMED, RECENT_DAYS, Harm, Use, UseContext
from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import accounts, mounts, processes, units
from gemma_forge.on_host.system.commands import run
from gemma_forge.protocol.messages.in_use import RuleDemand
from gemma_forge.protocol.wording import some

NOEXEC, NOSUID = "noexec", "nosuid"
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_RULE_OF_ONE_MOUNT = re.compile(rf"mount_option_(\w+)_({NOEXEC}|{NOSUID})")
_RULE_OF_NFS = re.compile(rf"mount_option_({NOEXEC}|{NOSUID})_remote_filesystems")
# A program that follows one of these words is only read or written.
_READERS = re.compile(r"(.*/)?((ba|da|k|z)?sh|python[\d.]*|perl|php|ruby|node|source|\.)|\d?[<>]+")
_MOST_FILES = 5000  # that are looked at in one temporary folder
_MOST_JOURNAL_QUERIES = 10


class MountOptions(Use):
    def __init__(self, context: UseContext) -> None:
        found: dict[str, str] = {}
        for path, why in (*_of_jobs(context), *_of_processes(), *_of_journal(), *_opened_lately()):
            if not programs.is_system(path):
                found.setdefault(path, why)
        live = _live_options()
        # By option, the programs that need it to be absent, each with its evidence.
        self._needing: dict[str, dict[str, str]] = {NOEXEC: {}, NOSUID: {}}
        for path, why in found.items():
            options = live.get(_mount_of(path, list(live)), ())
            if NOEXEC not in options:
                self._needing[NOEXEC][path] = why
                if NOSUID not in options and _gains_rights(path):
                    self._needing[NOSUID][path] = why

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        if found := _RULE_OF_NFS.fullmatch(rule.id):
            option = found[1]
            points = [line.point for line in mounts.fstab() if line.fs_type in mounts.NFS]
        elif found := _RULE_OF_ONE_MOUNT.fullmatch(rule.id):
            option, points = found[2], ["/" + found[1].replace("_", "/")]
        else:
            return None
        known = [*points, *_live_options(), *_boot_options()]
        return next(filter(None, (self._harm(option, point, known) for point in points)), None)

    def harms(self) -> Iterator[Harm]:
        if not self._needing[NOEXEC]:
            return
        live, at_boot = _live_options(), _boot_options()
        for when, table in (("", live), (" at the next boot", at_boot)):
            known = [*table, *live]
            for (point, options), option in itertools.product(table.items(), self._needing):
                if option in options and (harm := self._harm(option, point, known)):
                    yield Harm(f"{option} on {point}{when}", harm)

    def _harm(self, option: str, point: str, points: Sequence[str]) -> str | None:
        """Say what the option does on that mount point, which is one of `points`."""
        needing = self._needing[option]
        hit = [f"{path} ({needing[path]})" for path in needing if _mount_of(path, points) == point]
        if not hit:
            return None
        effect = "stops" if option == NOEXEC else "takes the rights of"
        return f"mount {point} with {option}, which {effect} {some(hit, MOST_NAMED)}"


def _live_options() -> dict[str, Sequence[str]]:
    return {mount.point: mount.options for mount in mounts.table()}


def _boot_options() -> dict[str, Sequence[str]]:
    return {line.point: line.options for line in mounts.fstab() if line.point.startswith("/")}


def _mount_of(path: str, points: Sequence[str]) -> str:
    """Return the deepest of these mount points that holds the path."""
    return max((point for point in points if path.startswith(f"{point}/")), key=len, default="/")


def _gains_rights(path: str) -> bool:
    """Tell whether a program is setuid or setgid, or has capabilities."""
    with contextlib.suppress(OSError):
        if os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
            return True
        return "security.capability" in os.listxattr(path)
    return False


def _is_program(path: str) -> bool:
    """Tell whether the kernel can run the file. Its time of last access stays as it is."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.stat(path).st_mode & 0o111:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOATIME | os.O_NONBLOCK)
            with open(descriptor, "rb", buffering=0) as file:
                return (file.read(4) or b"").startswith((b"#!", b"\x7fELF"))
    return False


def _of_jobs(context: UseContext) -> Iterator[tuple[str, str]]:
    """Yield the programs that units and cron jobs start, each with its evidence."""
    users: Mapping[str, accounts.User] = accounts.users()
    for service in context.services:
        folder = service["WorkingDirectory"].lstrip("!-") or "/"
        for key in ("ExecStartPre", "ExecStart", "ExecStartPost"):
            for words in units.commands_in(service[key]):
                for path in started_by(" ".join(words), folder):
                    yield path, f"{service['Id']} starts it"
    for job in context.cron_jobs:
        if user := users.get(job.account):
            for path in started_by(job.command, user.home):
                yield path, f"the cron job at {job.place} starts it"


def started_by(command: str, home: str) -> Iterator[str]:
    """Yield the programs that a shell command names by a path. It begins in the folder `home`."""
    words = re.findall(r"""\d?[<>]+|[^\s;&|()<>`"']+""", command)
    folder, previous = home, ""
    for word in words:
        expanded = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: home, word)
        path = os.path.join(folder, expanded)
        if previous == "cd":
            folder = path
        elif "/" in word and not _READERS.fullmatch(previous) and _is_program(path):
            yield os.path.realpath(path)
        # An option leaves the next word to the program before it. `-c` begins a new command.
        if word == "-c" or not word.startswith("-"):
            previous = word


def _of_processes() -> Iterator[tuple[str, str]]:
    """Yield the programs and libraries that are running. Those of containers are left out."""
    for pid in processes.with_our_root():
        name = processes.name_of(pid)
        paths = [processes.program_of(pid), *(file.path for file in processes.loaded_code(pid))]
        # A process has the name of its script only if the kernel was asked to run that script.
        scripts = processes.command_line(pid)[1:3]
        for script in (word for word in scripts if os.path.basename(word)[:15] == name):
            paths.append(os.path.realpath(os.path.join(f"/proc/{pid}/cwd", script)))
        why = f"{processes.service_of(pid) or name} is running it"
        yield from ((path, why) for path in paths if path)


def _of_journal() -> Iterator[tuple[str, str]]:
    """Yield the temporary programs that have written to the journal lately. They may be gone."""
    folders = tuple(f"{folder}/" for folder in TEMPORARY_FOLDERS)
    listed = run(["journalctl", "--field", "_EXE"], 10).stdout.splitlines()
    for path in [path for path in listed if path.startswith(folders)][:_MOST_JOURNAL_QUERIES]:
        latest = ["--quiet", "--lines", "1", "--since", f"-{RECENT_DAYS}d", f"_EXE={path}"]
        if run(["journalctl", *latest], 10).stdout:
            yield path, "the journal shows that it ran lately"


def _opened_lately() -> Iterator[tuple[str, str]]:
    """Yield the temporary programs that were opened lately, and after they were last changed.

    Elsewhere that time says nothing, because backups and scanners read every file.
    """
    since = time.time() - RECENT_DAYS * 86400
    for top in TEMPORARY_FOLDERS:
        paths = (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names)
        for path in itertools.islice(paths, _MOST_FILES):
            with contextlib.suppress(OSError):
                seen = os.lstat(path)
                is_opened = stat.S_ISREG(seen.st_mode) and seen.st_atime > max(seen.st_ctime, since)
                if is_opened and _is_program(path):
                    day = time.strftime("%Y-%m-%d", time.gmtime(seen.st_atime))
                    yield path, f"it was run or read on {day}"
