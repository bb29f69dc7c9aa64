"""List the ways into the host and to more rights on it, so that drift can name a new one."""

from __future__ import annotations

import base64
import binascii
import contextlib
import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from gemma_forge.on_host.daemons import sudo
from gemma_forge.on_host.daemons.accounts import local_accounts
from gemma_forge.on_host.daemons.common.reader import NoAnswerError, Source
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import accounts, commands, files, firewall, mounts, ports
from gemma_forge.protocol.messages.offenders import Item, ItemKind, ReadInventory

_KEY = re.compile(r"(?m)^(?![ \t]*#).*?((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+(AAAA[\w+/=]+)")
_NFT_OPENING = re.compile(r"(?m)^\s*(.*\bhook input\b.*policy accept;|.*\baccept\b(?!;).*)$")
# Images and our own copies have setuid files that nobody on the host can reach.
_OUT_OF_REACH = (
    "/var/lib/containers",
    "/var/lib/containerd",
    "/var/lib/docker",
    f"{store_dir.HOME}*",
)


class AuthorizedKey(NamedTuple):
    owner: str
    kind: str
    path: str
    fingerprint: str


def read() -> tuple[Item, ...]:
    setuid_files = commands.meanwhile(_setuid_files)
    found = [*_accounts(), *_sudo_rights(), *_keys(), *_listening_ports(), *_firewall_openings()]
    return tuple(dict.fromkeys([*found, *setuid_files()]))


def _accounts() -> Iterator[Item]:
    for user in accounts.users().values():
        yield Item(ItemKind.ACCOUNT, f"{user.name} with uid {user.uid}", user.shell)


def _sudo_rights() -> Iterator[Item]:
    """Yield each right of sudo's policy, and for a group's right also that of each member.

    One that needs no password is two items, so that it is still new once a repair asks for one.
    A command's arguments may hold a secret, so only a digest of them is given.
    """
    source = Source()
    with contextlib.suppress(NoAnswerError):  # sudo is missing, or refuses its policy
        known = local_accounts(source)
        for right in sudo.rights(source):
            program, _, arguments = right.command.partition(" ")
            if arguments:
                program += f" (arguments {_digest(arguments.encode(errors='replace'))[:8]})"
            needs = [""] if right.needs_password else ["", ", without a password"]
            members = (one.name for one in known if right.who in (f"%{g}" for g in one.groups))
            for who in (right.who, *members):
                for how in needs:
                    name = f"{who} may run {program} as {right.target}{how}"
                    yield Item(ItemKind.SUDO_RIGHT, name, right.line.where)


def _keys() -> Iterator[Item]:
    for key in authorized_keys():
        yield Item(ItemKind.KEY, f"{key.fingerprint} for {key.owner}", f"{key.kind} in {key.path}")


def authorized_keys() -> Iterator[AuthorizedKey]:
    patterns = accounts.key_file_patterns()
    owners: dict[str, str] = {}  # system accounts share homes such as /root
    for user in accounts.users().values():
        for path in accounts.key_files(patterns, user.name, user.uid, user.home):
            owners.setdefault(path, user.name)
    for path, owner in owners.items():
        for key_type, encoded in _KEY.findall(files.text_of(path)):
            with contextlib.suppress(binascii.Error):
                fingerprint = f"SHA256:{_digest(base64.b64decode(encoded))}"
                yield AuthorizedKey(owner, key_type, path, fingerprint)


def _digest(data: bytes) -> str:
    """Return a SHA-256 digest as OpenSSH writes it."""
    return base64.b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _listening_ports() -> Iterator[Item]:
    """Yield the ports that other hosts can reach.

    One that the kernel chose differs after each restart, so it is named by its program. With UDP,
    such a port is most often a client's.
    """
    chosen_by_kernel = ports.ephemeral()
    for one in ports.listening(with_programs=True):
        programs = ", ".join(one.programs) or "the kernel"
        if one.is_loopback or one.is_link_local:
            continue
        if one.port not in chosen_by_kernel:
            yield Item(ItemKind.LISTENING_PORT, f"{one.port}/{one.protocol}", programs)
        elif one.protocol == "tcp":
            yield Item(ItemKind.LISTENING_PORT, f"of {programs}", f"{one.port}/tcp")


def _firewall_openings() -> Iterator[Item]:
    """Yield what firewalld lets in now or after a reload, and what other tables accept."""
    running = firewall.running_items()
    for settings in (running, firewall.permanent_items(running)) if running else ():
        in_use = {z for z, option, _ in settings if option in ("default", "interface", "source")}
        for zone, option, value in sorted(settings):
            if zone in in_use and _opens(option, value):
                yield Item(ItemKind.OPENED_PORT, f"{option} {value} in the zone {zone}")
    tables = firewall.tables()
    for name in sorted(tables.keys() - {firewall.FIREWALLD}):
        for line in _NFT_OPENING.findall(tables[name]):
            yield Item(ItemKind.OPENED_PORT, f"`{line}` in the table {name}")
    if not running and not any("hook input" in table for table in tables.values()):
        yield Item(ItemKind.OPENED_PORT, "of every port", "no firewall is running")


def _opens(option: str, value: str) -> bool:
    if option in ("target", "rich-rule"):
        return "accept" in value.lower()
    return option not in ("default", "interface")


def _setuid_files() -> list[Item]:
    points = {m.point for m in mounts.lasting(mounts.table()) if m.fs_type in mounts.LOCAL}
    pruned = [word for path in _OUT_OF_REACH for word in ("-path", path, "-prune", "-o")]
    wanted = ["-type", "f", "-perm", "/6000", "-printf", r"%p\0%M %u:%g\0"]
    argv = ["find", *sorted({"/", *points}), "-xdev", *pruned, *wanted]
    listed = commands.run(argv, ReadInventory.answer_seconds).stdout.split("\0")
    return [Item(ItemKind.SETUID_FILE, *pair) for pair in sorted(zip(listed[::2], listed[1::2]))]
