"""The fixed menu of read-only facts that the Worker may ask for."""

from __future__ import annotations

import os
import re

from gemma_forge.on_host.inspection import privacy
from gemma_forge.on_host.store.store_dir import HOME
from gemma_forge.on_host.system import ports, units
from gemma_forge.on_host.system.commands import run
from gemma_forge.protocol.messages.inspection import FileText, Inspected, Topic
from gemma_forge.protocol.path_names import normalised

_FILE_BYTES = 64 << 10
_UNIT_PROPERTIES = (
    "LoadState,ActiveState,SubState,UnitFileState,Result,FragmentPath,DropInPaths,"
    "ConditionResult,ExecStart"
)
PLAIN_NAME = re.compile(r"\w[\w@.:+-]*")
_COPY = r"([.~_-][^/]*)?$"  # also .env.production, site.key.old and .netrc~
SECRET_PATH = re.compile(
    rf"^(/dev/|/proc/(?!sys/|cmdline$|modules$|\d+/mounts$)|{HOME}|/var/backups/)"
    r"|/(g?shadow|opasswd)[^/]*$|/ssh_host_[^/]*_key$|/id_[^/]*(?<!\.pub)$|/private/."
    r"|/\.(gnupg|aws|kube|docker)/|history$|/(\.?env|\.?env\.d|\.?secrets|credstore)/."
    rf"|(?i:(/|\.)env(rc|vars)?{_COPY}|-env$|/\.flaskenv$)"
    rf"|/\.(pgpass|netrc|my\.cnf|git-credentials|htpasswd|npmrc|pypirc|s3cfg|vault-token){_COPY}"
    r"|\.(keys?|keytab|p12|pfx|jks|secrets|tfvars)(~|\.(bak|old|orig|rpmsave))?$"
    r"|/(password|token)(\.\w+)?$|[/._-](credentials?|secrets?)(\.\w+)*~?$"
)
NOT_SHOWN = "Not shown: this file may hold secrets."
PRIVATE = "(Not everyone may read this file, so only the lines of your rules are shown.)"
LISTED_FILE = re.compile(r"-[-rwxsStT]{9}[^/\n]*(?P<path>/.*)")  # how the answer for a file begins
# cron logs each job's line, and sudo each command.
_LOGGED_COMMAND = re.compile(r"(\bCMD(?:END)? |\bCOMMAND=).*")


def inspect(topic: Topic, name: str) -> Inspected:
    return _file(name) if topic == "file" else Inspected(_report(topic, name))


def _report(what: Topic, name: str) -> str:
    if what == "ports":
        return _ports()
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


def _ports() -> str:
    """List each listening socket with the first program that holds it."""
    listeners = ports.listening(with_programs=True)
    lines = {f"{one.endpoint} {''.join(one.programs[:1])}" for one in listeners}
    return "\n".join(sorted(lines)) or "ss failed, or nothing listens."


def _package(name: str) -> str:
    if not (installed := run(["rpm", "-q", "--", name], 30)).status:
        return installed.stdout
    offered = _output("dnf", "--quiet", "list", "--available", name)
    return f"{installed.stdout}dnf list --available says:\n{offered}"


def _output(*argv: str) -> str:
    result = run(argv, 30)
    return re.sub(r" {2,}", " ", result.stdout + result.stderr)


def _file(name: str) -> Inspected:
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
