"""Network addresses and host names, as `ss` and people spell them."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def is_loopback(address: str) -> bool:
    """Tell whether only this host can reach the address.

    A dual-stack socket, such as Java's, shows 127.0.0.1 as `[::ffff:127.0.0.1]`. A socket that is
    bound to a device has `%device` after its address.
    """
    number, _, device = address.replace("[", "").replace("]", "").partition("%")
    if device == "lo":
        return True
    try:
        parsed = ipaddress.ip_address(number)
    except ValueError:  # `*`, for every address
        return False
    if isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped:
        return parsed.ipv4_mapped.is_loopback
    return parsed.is_loopback


def host_in(target: str) -> str:
    """Return the host of a target that is written as `user@host:port`."""
    return re.sub(r"^.*@|(?<!:):\d+$|[][]", "", target)


_DOTTED_ADDRESS = re.compile(r"[\d.?]+|.*:.*")


def names_host(pattern: str, names: Iterable[str]) -> bool:
    """Tell whether a name or a glob fits a host that has these names and addresses.

    Letter case does not count, and nor does a domain that only one side has.
    """
    pattern, known = pattern.lower(), {name.lower() for name in names}
    full = {name for name in known if "." in name and not _DOTTED_ADDRESS.fullmatch(name)}
    known |= {name.partition(".")[0] for name in full}
    if not (full or _DOTTED_ADDRESS.fullmatch(pattern) or "*" in pattern):
        pattern = pattern.partition(".")[0]
    return any(fnmatchcase(name, pattern) for name in known)
