"""What a daemon's module declares about its program."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from gemma_forge.on_host.daemons.common.reader import Reader
from gemma_forge.protocol.faults import Fault


@dataclass(frozen=True)
class FileFormat:
    """How the typed edits write one kind of file. The patterns are regular expressions."""

    paths: tuple[str, ...] = ()  # globs
    option: str = ""  # how a new option is written; without it, as the file's other options are
    lists: str = ""  # names that stand on many lines, so that setting one replaces no line
    inline: bool = False  # several options may share a line
    is_ordered: bool = False  # what a line does depends on the lines around it
    before: str = ""  # new lines go above the first line that matches this in lower case
    section: str = ""  # the section that new lines go into
    has_sections: bool = False  # new lines go into the section that the edit names
    line: str = ".*"  # what each new line must match
    check: str = ""  # a command that tests the new text, given its file's name
    mode: str = "644"  # of a new file
    load: str = ""  # a command that puts a new assignment in force, given it on standard input
    slash_is_dot: bool = False  # in an option's name, either character may stand for the other

    @property
    def may_have_sections(self) -> bool:
        """Tell whether an edit may name a section. It may for a file of no known format."""
        return not self.paths or self.has_sections

    def is_a_list(self, name: str) -> bool:
        return bool(re.fullmatch(self.lists, name))


def as_fault(found: str | Fault) -> Fault:
    """Return what one of a daemon's checks has found as a `Fault`."""
    return found if isinstance(found, Fault) else Fault(found)


def _no_faults(*_: object) -> Iterable[str]:
    return ()


@dataclass(frozen=True)
class Daemon:
    """All that is known of one program. Only its name is required."""

    name: str  # how the name of its unit begins, if it has one
    readers: tuple[Reader, ...] = ()
    file_formats: tuple[FileFormat, ...] = ()

    # How to tell that it would fail later. Each fault is a sentence for a person. One that quotes a
    # file's line or a command's output must be a `Fault`, so that Ansible does not log the quote.
    config_test: tuple[str, ...] = ()  # a command; it is skipped where it is not installed
    restart_faults: Callable[[int], Iterable[str | Fault]] = _no_faults  # given any service's pid
    boot_faults: Callable[[], Iterable[str | Fault]] = _no_faults
    login_faults: Callable[[], Iterable[str | Fault]] = _no_faults

    # A change under /etc/NAME or /var/lib/NAME concerns it, and so does one in these folders there.
    other_folders: tuple[str, ...] = ()
    # Logins or the app go through it. A valid configuration can still lock us out or cut the app
    # off, and only loading it shows that.
    is_reloaded_before_probes: bool = False
    # By systemctl's verb, the command to run where its unit refuses that verb.
    own_commands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    # For the twin:
    site_names: Callable[[], Iterable[str]] = tuple  # the host names that it serves over HTTP
    twin_settings: Callable[[], Mapping[str, str]] = (
        dict  # lines to add to the twin's files, by path
    )
