"""Read the network devices and routes. Changes nothing."""

from __future__ import annotations

import json
import re

from gemma_forge.on_host.system import commands, compare


def read() -> dict[str, str]:
    """Each device's state, first IPv4 address and gateway; and the routes that only block."""
    routes = json.loads(commands.output("ip", "-json", "-4", "route"))
    found = {f"{route['type']} {route['dst']}": "blocks" for route in routes if "type" in route}
    gateways = {r.get("dev"): r.get("gateway", "") for r in routes if r["dst"] == "default"}
    for device in json.loads(commands.output("ip", "-json", "address")):
        name = device["ifname"]
        addresses = [a["local"] for a in device.get("addr_info", ()) if a["family"] == "inet"]
        facts = ["up" if "UP" in device["flags"] else "down", *addresses[:1], gateways.get(name)]
        if not re.match(r"veth|docker|podman|cni|br-|virbr|vnet", name):
            found[name] = " ".join(filter(None, facts))
    return found


def rerouted(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """A device that came or went is a container's or a tunnel's."""
    blocks = [key for key in after.keys() - before.keys() if after[key] == "blocks"]
    return [*compare.altered(before, after), *sorted(blocks)]
