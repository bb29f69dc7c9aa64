"""Packets that come in by one device, and whose answers go out by another.

Strict reverse path filtering (`rp_filter = 1`) drops them. On a host with routes through several
devices, two things are evidence:

- A connection to one device's address, from a peer that the host answers through another device's
  gateway. A peer on that other device's own network proves nothing, as its packets come in there.
- A line under /etc by which the site has relaxed the filter, for one of those devices or for all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gemma_forge.on_host.in_use.kernel_setting import KernelSettingUse
from gemma_forge.on_host.in_use.use import UseContext
from gemma_forge.on_host.system import network, ports, sysctls

_OFF, _STRICT, _LOOSE = "0", "1", "2"
_ALL = "net.ipv4.conf.all.rp_filter"
_MOST_ASKED = 20  # routes, each of which takes a command


class AsymmetricRoutes(KernelSettingUse):
    def __init__(self, context: UseContext) -> None:
        routed = network.routed_devices()
        unfiltered = [name for name in routed if len(routed) > 1 and not _is_strict(name)]
        found = dict([*_relaxed_by_site(context, unfiltered), *_connections(unfiltered)])
        # The kernel uses the higher of the device's value and the one for all devices.
        exposed = [name for name in found if sysctls.value(_setting_of(name)) != _LOOSE]
        names = [_ALL] if exposed else []
        if sysctls.value(_ALL) != _LOOSE:
            names += map(_setting_of, found)
        harms = [found[name] for name in (*exposed, *found)]
        super().__init__(context, names, _STRICT, harms[0] if harms else "")


def _setting_of(device: str) -> str:
    return f"net.ipv4.conf.{sysctls.swap_separators(device)}.rp_filter"


def _is_strict(device: str) -> bool:
    return max(sysctls.value(_ALL), sysctls.value(_setting_of(device))) == _STRICT


def _relaxed_by_site(context: UseContext, devices: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the devices for which the site's own line relaxes the filter, each with its harm."""
    settings = context.settings_of("sysctl") if devices else []
    own = {one.name: one for one in settings if one.line.path.startswith("/etc/")}
    for device in devices:
        # To turn it off for all devices says nothing, since that is the kernel's default.
        for name, values in ((_setting_of(device), (_OFF, _LOOSE)), (_ALL, (_LOOSE,))):
            if name in own and own[name].value in values:
                allowed = f"which {own[name].line.where} lets in"
                yield device, f"drop packets that reach {device} by an asymmetric route, {allowed}"
                break


def _connections(devices: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the devices that have a connection which is answered by another, each with its harm."""
    device_of = {
        address: device.name
        for device in (network.devices() if devices else ())
        if device.name in devices and device.link_type == "ether"
        for address in device.ipv4_addresses
        if not network.is_of_containers(device.name)
    }
    if not device_of:
        return
    pairs = [(own, peer) for own, peer in ports.connected_addresses() if own in device_of]
    for own, peer in pairs[:_MOST_ASKED]:
        device, route = device_of[own], network.route_to(peer, own)
        if route and route.gateway and route.device != device:
            way = f"which reaches {device} and is answered by {route.device}"
            yield device, f"drop the packets of {peer}, {way}"
