"""Read from a held call where it connects or sends to, and what it sends."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
from typing import NamedTuple

from gemma_forge.on_host.tracing import processes
from gemma_forge.on_host.tracing.seccomp import HeldCall

_LONGEST_MESSAGE, _MOST_PIECES, _LONGEST_ADDRESS = 1 << 16, 64, 110
_HEADER = struct.Struct("PIPN")  # the start of msghdr: an address, and the pieces of the data
_HOST_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}  # in a sockaddr


class Peer(NamedTuple):
    """The other end of a socket: a path, or an address with a port."""

    path: str = ""  # an abstract socket's begins with @
    address: str = ""
    port: int = 0

    def __str__(self) -> str:
        return self.path or f"{self.address} port {self.port}"


def peer(name: str, call: HeldCall) -> Peer | None:
    """Return the peer that a call names. `name` is the system call's.

    The result is None if it names none, or one that is neither on the network nor a Unix socket.
    """
    if name == "sendmsg":
        pointer, size, _, _ = _header(call)
    elif name in ("connect", "sendto"):
        pointer, size = call.arguments[1:3] if name == "connect" else call.arguments[4:6]
    else:
        return None
    size = min(size & 0xFFFF, _LONGEST_ADDRESS)
    if not pointer or size < 4:
        return None
    data = processes.memory(call, pointer, size)
    (family,) = struct.unpack_from("H", data)
    if family == socket.AF_UNIX:
        path = data[2:] if data[2] else b"@" + data[3:]
        return Peer(os.path.normpath(os.fsdecode(path.partition(b"\0")[0])))
    if family not in _HOST_BYTES or size < _HOST_BYTES[family].stop:
        return None
    address = ipaddress.ip_address(data[_HOST_BYTES[family]])
    return Peer(address=str(address), port=struct.unpack_from("!H", data, 2)[0])


def is_route_lookup(call: HeldCall, to: Peer) -> bool:
    """Tell whether a call looks like getaddrinfo's, which connects by UDP to sort addresses."""
    if not to.address:
        return False
    address = ipaddress.ip_address(to.address)
    protocol = os.getxattr(f"/proc/{call.thread}/fd/{call.arguments[0]}", "system.sockprotoname")
    is_vague = address.is_unspecified or address.is_loopback or not to.port
    return is_vague and protocol.startswith(b"UDP")


def sent(name: str, call: HeldCall) -> bytes:
    """Read the beginning of the data that the call sends, if it sends any."""
    if name == "sendto":
        return processes.memory(call, call.arguments[1], min(call.arguments[2], _LONGEST_MESSAGE))
    if name != "sendmsg":
        return b""
    _, _, pieces, count = _header(call)
    listed = processes.memory(call, pieces, min(count, _MOST_PIECES) * struct.calcsize("PN"))
    data = b""
    for address, size in struct.iter_unpack("PN", listed):
        data += processes.memory(call, address, min(size, _LONGEST_MESSAGE - len(data)))
    return data


def _header(call: HeldCall) -> tuple[int, ...]:
    return _HEADER.unpack(processes.memory(call, call.arguments[1], _HEADER.size))
