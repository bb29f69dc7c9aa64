"""Connections whose packets come in by one device and go out by another.

Strict reverse path filtering (`rp_filter = 1`) drops such packets. The evidence is an open
connection to one device's address, from a peer that the host answers through another device's
gateway. A peer on that other device's own network proves nothing, as its packets come in there.
"""

from __future__ import annotations

from gemma_forge.on_host.in_use.kernel_setting import KernelSettingUse
from gemma_forge.on_host.in_use.use import UseContext
from gemma_forge.on_host.system import network, ports, sysctls

_STRICT, _LOOSE = "1", "2"
_ALL = "net.ipv4.conf.all.rp_filter"
_MOST_ASKED = 20  # routes, each of which takes a command


class AsymmetricRoutes(KernelSettingUse):
    def __init__(self, context: UseContext) -> None:
        names, harm = [], ""
        if found := _asymmetric_connection():
            device, peer, other = found
            # The kernel uses the higher of the device's value and the one for all devices.
            names = [] if sysctls.value(_setting_of(device)) == _LOOSE else [_ALL]
            names += [] if sysctls.value(_ALL) == _LOOSE else [_setting_of(device)]
            harm = f"drop the packets of {peer}, which reaches {device} and is answered by {other}"
        super().__init__(context, names, _STRICT, harm)


def _setting_of(device: str) -> str:
    return f"net.ipv4.conf.{sysctls.swap_separators(device)}.rp_filter"


def _asymmetric_connection() -> tuple[str, str, str] | None:
    """Find a connection that strict filtering would cut. Return its two devices around its peer."""
    routed = network.routed_devices()
    if len(routed) < 2:
        return None
    unfiltered = {
        address: device.name
        for device in network.devices()
        if device.name in routed and device.link_type == "ether" and not _is_strict(device.name)
        for address in device.ipv4_addresses
        if not network.is_of_containers(device.name)
    }
    if not unfiltered:
        return None
    pairs = [(own, peer) for own, peer in ports.connected_addresses() if own in unfiltered]
    for own, peer in pairs[:_MOST_ASKED]:
        route = network.route_to(peer, own)
        if route and route.gateway and route.device != unfiltered[own]:
            return unfiltered[own], peer, route.device
    return None


def _is_strict(device: str) -> bool:
    return max(sysctls.value(_ALL), sysctls.value(_setting_of(device))) == _STRICT
