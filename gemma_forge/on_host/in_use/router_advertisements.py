"""A device whose IPv6 routes the kernel has learned from a router's advertisements.

A device takes `accept_ra` from the default when it appears, so that setting cuts it off only at the
next boot. The setting for all devices has no effect. NetworkManager reads advertisements itself and
sets its devices to 0, so those are no evidence.
"""

from __future__ import annotations

from gemma_forge.on_host.in_use.kernel_setting import KernelSettingUse
from gemma_forge.on_host.in_use.use import MOST_NAMED, UseContext
from gemma_forge.on_host.system import commands, network, sysctls
from gemma_forge.protocol.wording import some


class RouterAdvertisements(KernelSettingUse):
    def __init__(self, context: UseContext) -> None:
        listed = commands.run(["ip", "-json", "-6", "route", "show", "protocol", "ra"]).stdout
        learning = sorted({route.device for route in network.parse_routes(listed or "[]")} - {""})
        devices = [name for name in learning if sysctls.value(_setting_of(name)) != "0"]
        names = list(map(_setting_of, devices))
        # udev gives a device that appears the value that a file has for it by name.
        if names and not {setting.name for setting in context.settings_of("sysctl")} >= set(names):
            names.append(_setting_of("default"))
        harm = (
            f"take the IPv6 routes from {some(devices, MOST_NAMED)}, which the host learns from "
            "router advertisements"
        )
        super().__init__(context, names, "0", harm)


def _setting_of(device: str) -> str:
    return f"net.ipv6.conf.{sysctls.swap_separators(device)}.accept_ra"
