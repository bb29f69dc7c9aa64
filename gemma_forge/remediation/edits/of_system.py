"""Edits of modes, units, packages and the firewall."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from gemma_forge.errors import RefusalError
from gemma_forge.remediation.edits.edit import Edit, full_path, source_of

UnitState = Literal["enabled", "disabled", "masked"]
PackageState = Literal["installed", "removed"]
PortState = Literal["open", "closed"]

_NAME = re.compile(r"\w[\w@.:+-]*")
_UNIT_COMMANDS = {
    "enabled": "systemctl unmask {unit}\nsystemctl enable --now {unit}",
    "disabled": "systemctl disable --now {unit}",
    "masked": "systemctl mask --now {unit}",
}


def set_mode(paths: Sequence[str], mode: str = "", owner: str = "", group: str = "") -> Edit:
    """The mode is an upper limit, so that no file gains a permission."""
    files = list(map(full_path, paths))
    if mode and not re.fullmatch(r"[0-7]{3,4}", mode):
        raise RefusalError("Give the mode in octal, such as 0640.")
    if not files or not (mode or owner or group):
        raise RefusalError("Give paths, and a mode, an owner or a group.")
    steps = [f"chown {_name(owner)}"] if owner else []
    steps += [f"chgrp {_name(group)}"] if group else []
    steps += [f"chmod {taken}"] if mode and (taken := _beyond(int(mode, 8))) else []
    told = {"the mode": mode, "the owner": owner, "the group": group}
    what = ", ".join(f"{name} {value}" for name, value in told.items() if value)
    commands = "\n".join(f"{step} -- {shlex.join(files)}" for step in steps)
    return Edit.of(f"give {', '.join(files)} {what}", commands or "true")


def set_unit(name: str, state: UnitState) -> Edit:
    commands = _UNIT_COMMANDS[state].format(unit=_name(name))
    return Edit(f"make the unit {name} {state}", commands, is_of_a_file=False)


def set_package(name: str, state: PackageState) -> Edit:
    test, verb = ("", "install") if state == "installed" else ("! ", "remove")
    command = f"{test}rpm -q --quiet {_name(name)} || dnf {verb} -y {name}"
    return Edit(f"{verb} the package {name}", command, is_of_a_file=False)


def set_port(port: str, state: PortState) -> Edit:
    found = re.fullmatch(r"(\d{1,5})(?:-\d{1,5})?/(tcp|udp)", port)
    if not found or not 0 < int(found[1]) < 65536:
        raise RefusalError("Give the port with its protocol, such as 443/tcp.")
    verb = "add" if state == "open" else "remove"
    edit = Edit.of(f"make {port} {state}", source_of("set_port.sh"), verb=verb, port=port)
    return replace(edit, is_of_a_file=False)


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise RefusalError("Give one plain name.")
    return name


def _beyond(mode: int) -> str:
    """For chmod: takes away every permission that the mode lacks."""
    clauses = []
    for who, shift, special in (("u", 6, "s"), ("g", 3, "s"), ("o", 0, "t")):
        bits = {"r": 4 << shift, "w": 2 << shift, "x": 1 << shift, special: 0o1000 << shift // 3}
        if lacking := "".join(letter for letter, bit in bits.items() if not mode & bit):
            clauses.append(f"{who}-{lacking}")
    return ",".join(clauses)
