"""Kernel modules that are at work, such as usb-storage under a mounted disk.

A module that is only loaded is no evidence, since merely listing sockets or devices loads some.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from gemma_forge.on_host.in_use.use import Harm, Use, UseContext
from gemma_forge.on_host.system import files, kernel_modules, mounts
from gemma_forge.on_host.system.kernel_modules import Module
from gemma_forge.protocol.messages.in_use import RuleDemand

_SCTP_SOCKETS = "/proc/net/sctp/eps"


class KernelModules(Use):
    def __init__(self, context: UseContext) -> None:
        self._context = context
        loaded = kernel_modules.loaded()
        self._evidence = {name: why for name in loaded if (why := _why_in_use(name, loaded))}
        for line in mounts.fstab():
            self._evidence[line.fs_type] = f"/etc/fstab needs for {line.point}"

    def harm_of_rule(self, rule: RuleDemand) -> str | None:
        harms = (
            self._harm(one.name, one.value) for one in rule.wanted if one.program == "modprobe"
        )
        return next(filter(None, harms), None)

    def harms(self) -> Iterator[Harm]:
        for setting in self._context.settings_of("modprobe"):
            if harm := self._harm(setting.name, setting.value):
                yield Harm(setting.name, harm)

    def _harm(self, setting: str, value: str | None) -> str | None:
        """Say what a setting of modprobe's does, if it disables a module that is in use."""
        verb, _, module = setting.partition(" ")
        is_disabled = verb == "blacklist" or (verb, value) == ("install", "disabled")
        if is_disabled and module in self._evidence:
            return f"disable the kernel module {module}, which {self._evidence[module]}"
        return None


def _why_in_use(name: str, loaded: Mapping[str, Module]) -> str | None:
    """Tell whether anything but an idle module holds a reference to this one."""
    if name == "sctp":  # its own control sockets hold references
        has_sockets = len(files.text_of(_SCTP_SOCKETS).splitlines()) > 1
        return "has open sockets" if has_sockets else None
    module = loaded[name]
    if module.references > len(module.holders):
        return "a device, a mount or a socket is using"
    busy = (other for other in module.holders if other in loaded and _why_in_use(other, loaded))
    return next((f"the busy module {other} needs" for other in busy), None)
