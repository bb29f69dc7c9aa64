"""The typed edits of modes, owners, ACLs, units, packages and the firewall.

Their docstrings are sent to the model.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from gemma_forge.errors import RefusalError
from gemma_forge.protocol.conventions import PLAIN_NAME
from gemma_forge.remediation.edits.edit import Edit, full_path, source_of, typed_edit
from gemma_forge.scap.oval.conditions import Subject

UnitState = Literal["enabled", "disabled", "masked"]
PackageState = Literal["installed", "removed"]
PortState = Literal["open", "closed"]
Right = Literal["enter", "read", "write"]

_ACL_RIGHTS = {"enter": "X", "read": "rX", "write": "rwX"}
_UNIT_COMMANDS = {
    "enabled": "systemctl unmask {unit}\nsystemctl enable --now {unit}",
    "disabled": "systemctl disable --now {unit}",
    "masked": "systemctl mask --now {unit}",
}


@typed_edit(cures=Subject.MODE)
def set_mode(paths: list[str], mode: str) -> Edit:
    """Limit files to an octal mode, such as 0640."""
    # The mode is an upper limit, so that no file gains a permission.
    if not re.fullmatch(r"[0-7]{3,4}", mode) or not (taken := _beyond(int(mode, 8))):
        raise RefusalError("Give the mode in octal, such as 0640.")
    return _on_files(paths, f"chmod {taken}", f"the mode {mode} or less")


@typed_edit(cures=Subject.OWNER)
def set_owner(paths: list[str], owner: str = "", group: str = "") -> Edit:
    """Set the owner or the group of files."""
    if not (owner or group):
        raise RefusalError("Give an owner or a group.")
    both = _name(owner) if owner else ""
    if group:
        both += f":{_name(group)}"
    return _on_files(paths, f"chown {both}", f"the owner {both}" if owner else f"the group {group}")


@typed_edit()
def grant_access(path: str, account: str, right: Right) -> Edit:
    """Give one account a right to a file or folder, by an ACL."""
    path, entry = full_path(path), f"u:{_name(account)}:{_ACL_RIGHTS[right]}"
    summary = f"let {account} {right} {path}"
    return Edit.of(summary, f"setfacl -m {entry} -- {shlex.quote(path)}")


def _on_files(paths: Sequence[str], command: str, what: str) -> Edit:
    if not (files := list(map(full_path, paths))):
        raise RefusalError("Give at least one path.")
    return Edit.of(f"give {', '.join(files)} {what}", f"{command} -- {shlex.join(files)}")


@typed_edit(cures=Subject.UNIT)
def set_unit(name: str, state: UnitState) -> Edit:
    """Enable, disable or mask a systemd unit."""
    commands = _UNIT_COMMANDS[state].format(unit=_name(name))
    return Edit(f"make the unit {name} {state}", commands, is_of_a_file=False)


@typed_edit(cures=Subject.PACKAGE)
def set_package(name: str, state: PackageState) -> Edit:
    """Install or remove a package."""
    test, verb = ("", "install") if state == "installed" else ("! ", "remove")
    command = f"{test}rpm -q --quiet {_name(name)} || dnf {verb} -y {name}"
    return Edit(f"{verb} the package {name}", command, is_of_a_file=False)


@typed_edit()
def set_port(port: str, state: PortState) -> Edit:
    """Open or close a firewall port, such as 443/tcp."""
    found = re.fullmatch(r"(\d{1,5})(?:-\d{1,5})?/(tcp|udp)", port)
    if not found or not 0 < int(found[1]) < 65536:
        raise RefusalError("Give the port with its protocol, such as 443/tcp.")
    verb = "add" if state == "open" else "remove"
    edit = Edit.of(f"make {port} {state}", source_of("set_port.sh"), verb=verb, port=port)
    return replace(edit, is_of_a_file=False)


def _name(name: str) -> str:
    if not PLAIN_NAME.fullmatch(name):
        raise RefusalError("Give one plain name.")
    return name


def _beyond(mode: int) -> str:
    """Return the argument for chmod that removes every permission that the mode lacks."""
    clauses = []
    for who, shift, special in (("u", 6, "s"), ("g", 3, "s"), ("o", 0, "t")):
        bits = {"r": 4 << shift, "w": 2 << shift, "x": 1 << shift, special: 0o1000 << shift // 3}
        if lacking := "".join(letter for letter, bit in bits.items() if not mode & bit):
            clauses.append(f"{who}-{lacking}")
    return ",".join(clauses)
