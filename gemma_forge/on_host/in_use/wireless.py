"""A wireless device that carries one of the host's routes."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gemma_forge.on_host.in_use.use import Harm, Use, UseContext
from gemma_forge.on_host.system import network
from gemma_forge.protocol.messages.in_use import RuleDemand

_RULE = "wireless_disable_interfaces"
_DEVICES = "/sys/class/net"


class Wireless(Use):
    def __init__(self, context: UseContext) -> None:
        routed = network.routed_devices()
        self._devices = [name for name in routed if os.path.isdir(f"{_DEVICES}/{name}/wireless")]

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        return _harm(self._devices[0]) if self._devices and rule.id == _RULE else None

    def harms(self) -> Iterator[Harm]:
        for device in self._devices:
            if device not in network.routed_devices():
                yield Harm(device, _harm(device))


def _harm(device: str) -> str:
    return f"cut off the wireless device {device}, which carries one of the host's routes"
