"""What a reader is given (`Source`), what it returns (`Setting`), and what it must implement.

A reader reports the settings that its program really uses, after includes, drop-ins and defaults.
The scanner only sees whether some file has the right line.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gemma_forge.on_host.system import commands, files, processes, units
from gemma_forge.protocol.places import Place
from gemma_forge.protocol.rule_spec import ExpectedSetting

MOST_DEPTH = 16  # of includes, which may lead in a circle
DROP_IN_ROOTS = ("/etc", "/run", "/usr/local/lib", "/usr/lib")
_LONGEST_COMPLAINT = 300
_LOAD_PROPERTIES = "ExecMainStartTimestampMonotonic,StateChangeTimestampMonotonic,ReloadResult"


class Line(NamedTuple):
    """One line of a file. The empty line, with no path, stands for a built-in default."""

    path: str = ""
    number: int = 0
    text: str = ""

    @property
    def where(self) -> str:
        return str(Place(self.path, self.number))


def places_of(lines: Iterable[Line]) -> tuple[Place, ...]:
    """Return where the lines stand. A default, or a line with no number, has no place."""
    return tuple(Place(line.path, line.number) for line in lines if line.number)


class Setting(NamedTuple):
    """One setting of a program, with the line that makes it."""

    name: str
    value: str
    line: Line = Line()  # none for a default
    scope: str = ""  # where it holds, if not everywhere: "under Match User git"
    is_read: bool = True  # False for a line that the program never reads
    grants: bool = False  # it gives someone access, to the host or to its logs
    is_usable: bool = True  # False for access that its holder cannot use
    is_error: bool = False  # it is no setting, but an error that the program reports
    # The parts of a name such as "source ntp1", which `about` makes.
    topic: str = ""
    subjects: tuple[str, ...] = ()
    is_implied: bool = False  # its line leaves the value to the program's default

    @classmethod
    def about(cls, topic: str, subjects: Sequence[str], value: str, line: Line) -> Setting:
        """Make one of many settings of a kind, such as one time server among several."""
        return cls(" ".join([topic, *subjects]), value, line, topic=topic, subjects=tuple(subjects))

    @property
    def key(self) -> tuple[str, str]:
        """Return what identifies the setting: a later one with the same key replaces it."""
        return self.name.lower(), self.scope


class NoAnswerError(Exception):
    """The program is not installed, or cannot tell. The text is its own complaint, if any."""


class Source:
    """Gives a reader files and commands, and notes which files it has looked at.

    While none of those files changes, the reader's last answer can be reused.
    """

    def __init__(self, root: str = "") -> None:
        self.paths: set[str] = set()  # whose lines were asked for
        self._root = root
        self._seen: dict[str, object] = {}
        self._facts: list[tuple[Callable[[], object], object]] = []

    @property
    def is_current(self) -> bool:
        """Tell whether every file and every fact that was looked at is still the same."""
        if any(look() != seen for look, seen in self._facts):
            return False
        return all(self._look(pattern) == seen for pattern, seen in self._seen.items())

    def depend_on(self, look: Callable[[], object]) -> None:
        """Have the reader asked again when this quick function returns something else."""
        self._facts.append((look, look()))

    def glob(self, pattern: str) -> list[str]:
        self._seen[pattern] = found = self._look(pattern)
        return [path for path, _ in found]

    def exists(self, path: str) -> bool:
        return bool(self.glob(glob.escape(path)))

    def link_target(self, path: str) -> str:
        """Return where a symbolic link leads, or nothing for any other file."""
        is_link = self.exists(path) and os.path.islink(self._root + path)
        return os.readlink(self._root + path) if is_link else ""

    def lacks_folder(self, path: str) -> bool:
        """Tell whether a folder is missing.

        A folder that exists is not noted, since each change to its files would outdate the answer.
        """
        return not (os.path.isdir(self._root + path) or self.exists(f"{path}/"))

    def text(self, path: str) -> str:
        """Return a file's text, or nothing if there is no such file."""
        is_file = self.exists(path) and os.path.isfile(self._root + path)
        return files.text_of(self._root + path) if is_file else ""

    def lines(self, *paths: str, comment: str = "#") -> Iterator[Line]:
        """Yield the lines of these files without comments, and with continued lines joined."""
        for path in paths:
            self.paths.add(path)
            first, begun = 0, ""
            for number, raw in enumerate(self.text(path).split("\n"), 1):
                first, text = first or number, raw.strip()
                if text.endswith("\\") and not re.match(comment, text):
                    begun += f"{text[:-1].rstrip()} "
                    continue
                if (text := begun + text) and not re.match(comment, text):
                    yield Line(path, first, text)
                first, begun = 0, ""

    def drop_ins(self, folder: str) -> list[str]:
        """List the `*.conf` files of a drop-in folder, in the order of their names.

        A file under /etc hides one of the same name under /run or /usr.
        """
        found = [
            p for root in reversed(DROP_IN_ROOTS) for p in self.glob(f"{root}/{folder}/*.conf")
        ]
        return [path for _, path in sorted({os.path.basename(p): p for p in found}.items())]

    def unread(self, *patterns: str) -> list[str]:
        """List the files among these whose lines the reader has not asked for."""
        read = {os.path.realpath(self._root + path) for path in self.paths}
        found = (path for pattern in patterns for path in self.glob(pattern))
        return [path for path in found if os.path.realpath(self._root + path) not in read]

    def ask(self, *argv: str) -> str:
        """Run a command and return its output. Raise NoAnswerError if it fails."""
        done = commands.run(argv, 30)
        if done.status in (commands.NOT_FOUND, commands.TIMED_OUT):
            raise NoAnswerError
        if done.status:
            raise NoAnswerError(" ".join(done.stderr.splitlines()[-2:])[:_LONGEST_COMPLAINT])
        return done.stdout

    def options_of(self, unit: str) -> list[str]:
        """Return the arguments with which a service will next be started."""
        properties = "ExecStart,Environment,EnvironmentFiles,FragmentPath"
        [shown] = units.parse_show(
            self.ask("systemctl", "show", "-p", properties, unit), properties
        )
        self.exists(shown["FragmentPath"])
        self.drop_ins(f"systemd/system/{unit}.d")
        assignments = words(shown["Environment"])
        for file in units.parse_environment_files(shown["EnvironmentFiles"]):
            assignments += [" ".join(words(row)) for row in self.text(file.path).splitlines()]
        variables = dict(one.partition("=")[::2] for one in assignments)
        argv = "".join(last.line for last in units.parse_commands(shown["ExecStart"])[-1:])
        return words(re.sub(r"\$\{?(\w+)\}?", lambda name: variables.get(name[1], ""), argv))[1:]

    def _look(self, pattern: str) -> list[tuple[str, str]]:
        """List the files that fit a glob, each with a signature that changes when it does."""
        found = []
        full = glob.escape(self._root) + pattern
        for path in _matches(full) if glob.has_magic(full) else [full]:
            with contextlib.suppress(OSError, ValueError):  # a path in a setting can be anything
                found.append((path[len(self._root) :], files.signature(os.stat(path))))
        return found


def _matches(pattern: str) -> list[str]:
    """Expand a glob, listing a folder again only if it has changed.

    The cache pays because every reader looks before and after each fix.
    """
    with contextlib.suppress(OSError, ValueError):
        if not glob.has_magic(folder := os.path.dirname(pattern)):
            info = os.stat(folder)
            if info.st_ctime_ns < files.settled_before():
                return _matches_at(pattern, files.signature(info))
    return sorted(glob.glob(pattern))


@functools.lru_cache(maxsize=1024)
def _matches_at(pattern: str, version: str) -> list[str]:
    return sorted(glob.glob(pattern))


class Reader:
    """Reads the settings of one program. A subclass must implement `read`."""

    program: str  # as sentences name it. The record stores it, so it must never change.
    places: tuple[str, ...]  # a check that reads text under one of these concerns this program
    unit = ""  # the service that reads the settings only when it starts
    rereads_on_reload = False  # `systemctl reload` makes that service read them too
    load_command: tuple[str, ...] = ()  # how a run may have them read; without it, a person must
    running_name = "the running kernel"  # whose values `running_values` returns
    needs_sound_files = False  # it does not start with files about which it complains
    knows_every_line = True  # so a lost line that changes no setting has cost nothing
    forbiddable: tuple[str, ...] = ()  # names of settings that a rule may forbid
    # Topics of settings that only keep others from holding, as audit's `never` rules do.
    exceptions: tuple[str, ...] = ()
    # A pattern for the settings, as "name value", that deny access to those in their scope.
    denials = ""
    # Values that the reader itself makes up, such as "audited", and that no check spells out.
    own_values: tuple[str, ...] = ()

    def read(self, source: Source) -> Iterable[Setting]:
        """Return the settings that the program uses, and those in files that it never reads."""
        raise NotImplementedError

    def expected(self, lines: Sequence[str], paths: Sequence[str]) -> Iterable[ExpectedSetting]:
        """Return the settings that these lines would make, in a rule about these paths.

        The lines are a rule's examples and what its vendor fix writes. This runs on the controller,
        so it must not look at the host.
        """
        return ()

    def running_values(self, names: Iterable[str]) -> dict[str, str]:
        """Return the values in force now, for the settings about which one can ask."""
        return {}

    def is_loaded_by(self, line: str, name: str) -> bool:
        """Tell whether a line of a script has the running program take up the setting `name`.

        A plan asks this on the controller, of fixes that no twin can show.
        """
        service = self.unit.removesuffix(".service")
        verbs = "restart|reload" if self.rereads_on_reload else "restart"
        is_order = re.search(rf"(?i)(systemctl|\bservice\s).*({verbs})", line)
        return bool(service and service in line and is_order)

    def running_arguments(self) -> list[str]:
        """Return the command line of the running service, which no edit and no reload changes."""
        if not units.start_time(self.unit):
            return []
        pids = (int(unit["MainPID"] or 0) for unit in units.show("MainPID", [self.unit]))
        # A daemon that sets its own title, as sshd does, has all its words in the first argument.
        return [word for pid in pids for word in " ".join(processes.command_line(pid)).split()]

    def instance(self) -> str:
        """Return a mark that changes whenever the program reads its settings anew.

        It is empty for a program that reads them at each use, or that a reload makes read them.
        """
        is_by_start_alone = self.unit and not self.rereads_on_reload
        return units.invocations().get(self.unit, "") if is_by_start_alone else ""

    def load_time(self) -> int:
        """Return when the service last read its files, in nanoseconds since 1970.

        It is 0 if the service does not run. The time is counted back from now, because the clock
        may have been wrong at the boot.
        """
        if not (self.unit and units.start_time(self.unit)):
            return 0
        shown = commands.run(["systemctl", "show", "-p", _LOAD_PROPERTIES, "--", self.unit]).stdout
        for unit in units.parse_show(shown, _LOAD_PROPERTIES):
            times = [unit["ExecMainStartTimestampMonotonic"]]
            if self.rereads_on_reload and unit["ReloadResult"] == "success":
                times.append(unit["StateChangeTimestampMonotonic"])
            if microseconds := max(int(one or 0) for one in times):
                by_systemd = time.time_ns() - time.monotonic_ns() + microseconds * 1000
                return max(by_systemd, self.own_reload_time())
        return 0

    def own_reload_time(self) -> int:
        """Return when the service last reloaded without systemd, as by a signal, or else 0."""
        return 0


def words(text: str) -> list[str]:
    """Split a line as a shell would, or at spaces if its quotes do not match."""
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return text.split()


def option(argv: Sequence[str], flag: str) -> list[str]:
    """Return the values of a flag in their order, written as `-f x` or `-fx`."""
    pairs = zip(argv, [*argv[1:], ""])
    return [word[len(flag) :] or following for word, following in pairs if word.startswith(flag)]


def last_wins(settings: Iterable[Setting]) -> list[Setting]:
    """Keep the last setting of each key."""
    return list({setting.key: setting for setting in settings}.values())


def never_read(settings: Iterable[Setting]) -> list[Setting]:
    """Mark settings as standing in a file that the program does not read."""
    return [setting._replace(is_read=False) for setting in settings]


def assignments(lines: Iterable[Line]) -> Iterator[Setting]:
    """Yield a setting for each line of the form `name = value`."""
    for line in lines:
        if found := re.fullmatch(r"([^\s=]+)\s*=\s*(.*)", line.text):
            yield Setting(found[1], " ".join(found[2].split()), line)


def unplaced(texts: Iterable[str]) -> list[Line]:
    """Wrap texts that come from no file as lines."""
    return [Line(text=text) for text in texts if text]
