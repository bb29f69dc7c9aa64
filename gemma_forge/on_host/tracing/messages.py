"""Parse what a process sends to a service or to the kernel: D-Bus and netlink messages.

`orders` uses the result to work out what a fix is asking for.
"""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

# From the D-Bus specification, "Message Format".
_BYTE_ORDERS = {b"l\1": "<", b"B\1": ">"}  # with the type of a method call
_FIRST_FIELD = 16
_PATH, _INTERFACE, _MEMBER = 1, 2, 3
# From linux/netlink.h, rtnetlink.h, netfilter/nfnetlink.h and audit.h.
_NETLINK = struct.Struct("IHH8x2xH")  # length, type, flags, and netfilter's subsystem
_IS_REQUEST, _BATCH = 1, 16
_NFTABLES = (10, 10 << 8)  # in either byte order
_NETWORK_CHANGES = {16, 17, 19, 20, 21, 24, 25}  # add, delete or set a link, address or route
_AUDIT_CHANGES = {1001, 1011, 1012, 1018}  # set the status, add or delete a rule, set a feature


class MethodCall(NamedTuple):
    """The parts of a D-Bus method call that say what it is about."""

    path: str  # of the object
    interface: str
    member: str
    words: list[str]  # the printable pieces of its arguments, in order


def method_call(data: bytes) -> MethodCall | None:
    """Parse a D-Bus method call. Return None for any other data."""
    if not (order := _BYTE_ORDERS.get(data[:2])):
        return None
    try:
        fields, body = _header(data, order)
    except (struct.error, IndexError):
        return None
    if _PATH not in fields or _MEMBER not in fields:
        return None
    pieces = re.findall(rb"[ -~]{2,}", data[body:])
    # A string's length may be a printable byte too. In big-endian order it touches the string.
    words = [(p[1:] if order == ">" and p[0] == len(p) - 1 else p).decode() for p in pieces]
    return MethodCall(fields[_PATH], fields.get(_INTERFACE, ""), fields[_MEMBER], words)


def _header(data: bytes, order: str) -> tuple[dict[int, str], int]:
    """Return the header's text fields by their codes, and where the body begins."""
    fields, place = {}, _FIRST_FIELD
    end = place + struct.unpack_from(f"{order}I", data, place - 4)[0]
    while place < end:
        code, kind = data[place], chr(data[place + 2])
        place += 4
        if kind == "g":
            place += data[place] + 2
        elif kind in "os":
            (length,) = struct.unpack_from(f"{order}I", data, place)
            fields[code] = data[place + 4 : place + 4 + length].decode(errors="replace")
            place += length + 5
        else:
            place += 4
        place += -place % 8
    return fields, place


def part_changed_by(data: bytes) -> str | None:
    """Name the part of the host's state that a netlink message changes. None for other data."""
    if len(data) < _NETLINK.size:
        return None
    length, kind, flags, subsystem = _NETLINK.unpack_from(data)
    if not (_NETLINK.size <= length <= len(data) and flags & _IS_REQUEST):
        return None
    if kind == _BATCH and subsystem in _NFTABLES:
        return "firewall"
    if kind in _NETWORK_CHANGES:
        return "network"
    return "audit" if kind in _AUDIT_CHANGES else None
