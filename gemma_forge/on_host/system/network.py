"""Read the network devices and routes. Changes nothing."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gemma_forge.on_host.system import commands, compare

_BLOCKS = "blocks"
_OF_CONTAINERS = re.compile(r"veth|docker|podman|cni|br-|virbr|vnet")


@dataclass(frozen=True)
class Device:
    """One network device."""

    name: str
    is_up: bool
    ipv4_addresses: tuple[str, ...]
    link_type: str  # "ether", "loopback" and so on
    hardware_address: str
    # The card's own address, if a bond or NetworkManager has put another in its place.
    permanent_address: str
    leads_outside: bool  # its other end is in another network namespace, as a container's is


@dataclass(frozen=True)
class IpRoute:
    """One IPv4 route of the main table."""

    destination: str  # a network, or "default"
    device: str
    gateway: str
    special_type: str  # "blackhole", "unreachable" and the like; empty for an ordinary route


def devices() -> list[Device]:
    return parse_devices(commands.output("ip", "-json", "address"))


def routes() -> list[IpRoute]:
    return parse_routes(commands.output("ip", "-json", "-4", "route"))


def read() -> dict[str, str]:
    """Return what a checkpoint covers of the network, in the form in which it stores that."""
    return stored_form(devices(), routes())


def parse_devices(listed: str) -> list[Device]:
    """Parse the output of `ip -json address`."""
    return [
        Device(
            name=device["ifname"],
            is_up="UP" in device["flags"],
            ipv4_addresses=tuple(
                address["local"]
                for address in device.get("addr_info", ())
                if address["family"] == "inet"
            ),
            link_type=device.get("link_type", ""),
            hardware_address=device.get("address", ""),
            permanent_address=device.get("permaddr", ""),
            leads_outside="link_netnsid" in device,
        )
        for device in json.loads(listed)
    ]


def parse_routes(listed: str) -> list[IpRoute]:
    """Parse the output of `ip -json -4 route`."""
    return [
        IpRoute(route["dst"], route.get("dev", ""), route.get("gateway", ""), route.get("type", ""))
        for route in json.loads(listed)
    ]


def stored_form(all_devices: Sequence[Device], all_routes: Sequence[IpRoute]) -> dict[str, str]:
    """Map each device to its state, its first IPv4 address and its gateway, in one text.

    Devices of containers and virtual machines are left out. A route that only blocks traffic has
    an entry of its own. The store on the host holds this form, so it must not change.
    """
    found = {f"{r.special_type} {r.destination}": _BLOCKS for r in all_routes if r.special_type}
    gateways = {r.device: r.gateway for r in all_routes if r.destination == "default"}
    for device in all_devices:
        if not _OF_CONTAINERS.match(device.name):
            state = "up" if device.is_up else "down"
            facts = [state, *device.ipv4_addresses[:1], gateways.get(device.name)]
            found[device.name] = " ".join(filter(None, facts))
    return found


def rerouted(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """List the devices that changed between two readings, and the new routes that block traffic.

    A device that came or went does not count, since it belongs to a container or a tunnel.
    """
    blocks = [key for key in after.keys() - before.keys() if after[key] == _BLOCKS]
    return [*compare.altered(before, after), *sorted(blocks)]
