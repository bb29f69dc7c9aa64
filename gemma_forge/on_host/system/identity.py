"""Tell which machine this is. Changes nothing."""

from __future__ import annotations

import hmac
import os
from collections.abc import Sequence

from gemma_forge.on_host.system import commands, current_boot, files, network
from gemma_forge.protocol.messages.session import Asset, Identity

_MACHINE_IDS = ("/etc/machine-id", "/sys/class/dmi/id/product_uuid")
_RESOLVER_SECONDS = 2
_NET = "/sys/class/net"
_RANDOM = "1"  # NET_ADDR_RANDOM of linux/netdevice.h


def read() -> Identity:
    """Return the host's id, name and boot, and a digest for each of its network cards.

    A clone may keep the machine id and even the board's UUID, but it needs a hardware address of
    its own. systemd wants the machine id kept secret, so only a keyed digest of it leaves the host.
    """
    ids = [files.text_of(path).strip().lower() for path in _MACHINE_IDS]
    name, devices = os.uname().nodename, network.devices()
    cards = hardware_addresses(devices)
    return Identity(
        host_id=_digest(" ".join(ids) if any(ids) else name),
        host_name=name,
        cards=tuple(_digest(address) for address in cards),
        boot=current_boot.boot_id(),
        uptime=current_boot.uptime(),
        asset=Asset(_full_name(name), _addresses(devices), tuple(cards)),
    )


def _full_name(name: str) -> str:
    """Add the domain that the resolver knows, unless the name has one."""
    known = "" if "." in name else commands.run(["hostname", "--fqdn"], _RESOLVER_SECONDS).stdout
    return known.strip() if known.startswith(f"{name}.") else name


def _addresses(devices: Sequence[network.Device]) -> tuple[str, ...]:
    own = (device for device in devices if not network.is_of_containers(device.name))
    return tuple(one.partition("/")[0] for device in own for one in device.global_addresses)


def hardware_addresses(devices: Sequence[network.Device]) -> list[str]:
    """Return the addresses that the host was given from outside, and that outlast a reboot.

    Those are its cards', or in a container those of its links to the outside. A bridge, a bond or
    a tunnel has its address from the host's own disk, so a clone has the same one.
    """
    addressed = [device for device in devices if device.link_type in ("ether", "infiniband")]
    cards = [device for device in addressed if os.path.exists(f"{_NET}/{device.name}/device")]
    outward = [device for device in addressed if device.leads_outside]
    return sorted({_lasting_address(device) for device in cards or outward} - {""})


def _lasting_address(device: network.Device) -> str:
    """Return the device's own address, or nothing if the kernel makes one up at each boot."""
    if device.permanent_address:
        return device.permanent_address
    origin = files.text_of(f"{_NET}/{device.name}/addr_assign_type").strip()
    return "" if origin == _RANDOM else device.hardware_address


def _digest(known: str) -> str:
    digest = hmac.new(known.encode(errors="surrogateescape"), b"gemma-forge", "sha256")
    return digest.hexdigest()[:32]
