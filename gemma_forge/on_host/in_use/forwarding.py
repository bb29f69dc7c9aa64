"""A host that forwards packets, as a router, a VPN gateway or a host of containers does.

Forwarding that is merely switched on is no evidence. The kernel must also have forwarded a packet
since the boot, or have routes through two devices between which it could.
"""

from __future__ import annotations

from collections.abc import Sequence

from gemma_forge.on_host.in_use.kernel_setting import KernelSettingUse
from gemma_forge.on_host.in_use.use import MOST_NAMED, UseContext
from gemma_forge.on_host.system import network, sysctls
from gemma_forge.protocol.wording import some


class Ipv4Forwarding(KernelSettingUse):
    """IPv4 is forwarded by each device's own switch. The other two switches set all of those."""

    def __init__(self, context: UseContext) -> None:
        devices = network.routed_devices()
        own = [f"net.ipv4.conf.{sysctls.swap_separators(name)}.forwarding" for name in devices]
        on = [name for name in own if sysctls.value(name) == "1"]
        harm = _harm("IPv4", devices, network.forwarded_ipv4_packets()) if on else ""
        names = ["net.ipv4.ip_forward", "net.ipv4.conf.all.forwarding", *on] if harm else []
        super().__init__(context, names, "0", harm)


class Ipv6Forwarding(KernelSettingUse):
    """IPv6 has one switch for all devices."""

    def __init__(self, context: UseContext) -> None:
        name, harm = "net.ipv6.conf.all.forwarding", ""
        if sysctls.value(name) == "1":
            harm = _harm("IPv6", network.routed_ipv6_devices(), network.forwarded_ipv6_packets())
        super().__init__(context, [name] if harm else [], "0", harm)


def _harm(family: str, devices: Sequence[str], packets: int) -> str:
    """Describe the evidence on a host that has forwarding switched on. It is empty without any."""
    evidence = []
    if len(devices) > 1:
        evidence.append(f"routes between {some(devices, 2 * MOST_NAMED)}")
    if packets:
        evidence.append("has forwarded packets since its boot")
    if not evidence:
        return ""
    return f"stop {family} forwarding on a host that {' and '.join(evidence)}"
