"""Network addresses, as `ss` and configuration files spell them."""

from __future__ import annotations

import ipaddress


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
