"""Answer `Inspect`: show the Worker a file, a unit, a package, a journal or the open ports."""

from __future__ import annotations

import os
import re

from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.system import ports, units
from gemma_forge.on_host.system.commands import run
from gemma_forge.protocol.conventions import PLAIN_NAME
from gemma_forge.protocol.messages.inspection import FileText, Inspected, Topic
from gemma_forge.protocol.places import normalised
from gemma_forge.protocol.privacy import NOT_SHOWN, SECRET_PATH

_FILE_BYTES = 64 << 10
_UNIT_PROPERTIES = (
    "LoadState,ActiveState,SubState,UnitFileState,Result,FragmentPath,DropInPaths,"
    "ConditionResult,ExecStart"
)
# cron logs each job's line, and sudo each command. Either may contain a password.
_LOGGED_COMMAND = re.compile(r"(\bCMD(?:END)? |\bCOMMAND=).*")


def inspect(topic: Topic, name: str) -> Inspected:
    if topic == "ports":
        return _ports()
    return _file(name) if topic == "file" else Inspected(_report(topic, name))


def _report(what: Topic, name: str) -> str:
    """Return what the usual command prints about a unit, its journal or a package."""
    if not PLAIN_NAME.fullmatch(name):
        return f"That is not the name of a {'package' if what == 'package' else 'unit'}."
    if what == "package":
        return _package(name)
    if what == "journal":
        logged = _output("journalctl", "--no-pager", "--output=cat", "--lines=20", f"--unit={name}")
        return _LOGGED_COMMAND.sub(r"\1(not shown)", logged)
    return _unit(name)


def _unit(name: str) -> str:
    """Show a unit's state and files, and its commands without systemd's bookkeeping."""
    result = run(["systemctl", "show", "-p", _UNIT_PROPERTIES, "--", name], 30)
    lines = []
    for unit in units.parse_show(result.stdout):
        for key, value in unit.items():
            values = (
                [c.line for c in units.parse_commands(value)] if key == "ExecStart" else [value]
            )
            lines += [f"{key}={one}\n" for one in values]
    return "".join(lines) + result.stderr


def _ports() -> Inspected:
    """List each listening socket with the first program that holds it."""

    def listed(some: list[ports.ListeningSocket]) -> str:
        return "\n".join(sorted({f"{one.endpoint} {''.join(one.programs[:1])}" for one in some}))

    if not (listeners := ports.listening(with_programs=True)):
        unknown = "ss failed, or nothing listens."
        return Inspected(unknown, reachable=unknown)
    outer = [one for one in listeners if not one.is_loopback]
    return Inspected(listed(listeners), reachable=listed(outer))


def _package(name: str) -> str:
    """Name the installed version, or else the versions that the repositories offer."""
    if not (installed := run(["rpm", "-q", "--", name], 30)).status:
        return installed.stdout
    offered = _output("dnf", "--quiet", "list", "--available", name)
    return f"{installed.stdout}dnf list --available says:\n{offered}"


def _output(*argv: str) -> str:
    result = run(argv, 30)
    return re.sub(r" {2,}", " ", result.stdout + result.stderr)


def _file(name: str) -> Inspected:
    """List a folder, or read the start of a text file unless it may hold secrets."""
    if not name.startswith("/") or "\0" in name:
        return Inspected("Give the full path of a file or folder.")
    path = os.path.realpath(name)
    if SECRET_PATH.search(path) or SECRET_PATH.search(normalised(name)):
        return Inspected(NOT_SHOWN)
    if not os.path.isfile(path):
        return Inspected(_output("ls", "-lA", "--time-style=+", "--", path))
    listing = _output("ls", "-l", "--time-style=+", "--", path)
    with open(path, "rb") as file:
        data = file.read(_FILE_BYTES)
    if b"\0" in data:
        return Inspected(f"{listing}(binary)")
    # Prose comments cost tokens; "#Option value" and "#includedir" are worth them.
    lines = data.decode(errors="replace").splitlines()
    shown = tuple(line for line in lines if not re.match(r"\s*(#+(\s|$)|$)", line))
    return Inspected(listing.rstrip(), FileText(path, shown, privacy.is_private(name)))
