"""Tell which machine this is. Changes nothing."""

from __future__ import annotations

import hmac
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from gemma_forge.on_host.system import commands, current_boot, files
from gemma_forge.protocol.messages.session import Identity

_MACHINE_IDS = ("/etc/machine-id", "/sys/class/dmi/id/product_uuid")
_NET = "/sys/class/net"
_RANDOM = "1"  # NET_ADDR_RANDOM of linux/netdevice.h


def read() -> Identity:
    """Return the host's id, name and boot, and a digest for each of its network cards.

    A clone may keep the machine id and even the board's UUID, but it needs a hardware address of
    its own. systemd wants the machine id kept secret, so only a keyed digest of it leaves the host.
    """
    ids = [files.text_of(path).strip().lower() for path in _MACHINE_IDS]
    name = os.uname().nodename
    links = json.loads(commands.output("ip", "-json", "link"))
    return Identity(
        host_id=_digest(" ".join(ids) if any(ids) else name),
        host_name=name,
        cards=tuple(_digest(address) for address in hardware_addresses(links)),
        boot=current_boot.boot_id(),
        uptime=_uptime(),
    )


def hardware_addresses(links: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the addresses that the host was given from outside, and that outlast a reboot.

    Those are its cards', or in a container those of its links to the outside. A bridge, a bond or
    a tunnel has its address from the host's own disk, so a clone has the same one.
    """
    addressed = [link for link in links if link.get("link_type") in ("ether", "infiniband")]
    cards = [link for link in addressed if os.path.exists(f"{_NET}/{link['ifname']}/device")]
    outward = [link for link in addressed if "link_netnsid" in link]
    return sorted({address for link in cards or outward if (address := _lasting_address(link))})


def _lasting_address(link: Mapping[str, Any]) -> str:
    if "permaddr" in link:  # a bond or NetworkManager has put another address in its place
        return str(link["permaddr"])
    origin = files.text_of(f"{_NET}/{link['ifname']}/addr_assign_type").strip()
    return "" if origin == _RANDOM else str(link["address"])


def _uptime() -> float:
    """Return the seconds since systemd started. A container's /proc/uptime is its host's."""
    began = int(files.text_of("/proc/1/stat").split()[21]) / os.sysconf("SC_CLK_TCK")
    return float(files.text_of("/proc/uptime").split()[0]) - began


def _digest(known: str) -> str:
    digest = hmac.new(known.encode(errors="surrogateescape"), b"gemma-forge", "sha256")
    return digest.hexdigest()[:32]
