"""Ask every kind of evidence about a rule before its fix is tried, and about a fix as it runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.in_use.asymmetric_routes import AsymmetricRoutes
from gemma_forge.on_host.in_use.forwarding import Ipv4Forwarding, Ipv6Forwarding
from gemma_forge.on_host.in_use.kernel_modules import KernelModules
from gemma_forge.on_host.in_use.log_forwarding import LogForwarding
from gemma_forge.on_host.in_use.mount_options import MountOptions
from gemma_forge.on_host.in_use.network_mounts import NetworkMounts
from gemma_forge.on_host.in_use.password_age import PasswordAge
from gemma_forge.on_host.in_use.router_advertisements import RouterAdvertisements
from gemma_forge.on_host.in_use.selinux_denials import SelinuxDenials
from gemma_forge.on_host.in_use.use import SERVICE_PROPERTIES, Harm, Use, UseContext
from gemma_forge.on_host.in_use.user_namespaces import UserNamespaces
from gemma_forge.on_host.in_use.wireless import Wireless
from gemma_forge.on_host.system import cron, units
from gemma_forge.protocol.messages.changes import SideEffect
from gemma_forge.protocol.messages.in_use import FindUses

FRESH_SECONDS = 300  # how long evidence is reused; to gather it takes up to a second
KINDS: tuple[Callable[[UseContext], Use], ...] = (
    Ipv4Forwarding,
    Ipv6Forwarding,
    AsymmetricRoutes,
    RouterAdvertisements,
    UserNamespaces,
    PasswordAge,
    MountOptions,
    KernelModules,
    NetworkMounts,
    Wireless,
    SelinuxDenials,
    LogForwarding,
)


class UseWatch:
    """Judges one fix. It must be made just before that fix runs."""

    def __init__(self, uses: Sequence[Use]) -> None:
        self._uses = uses
        self._before = {harm.where: harm.day for harm in self._harms()}

    def objections_to(self, script: str) -> tuple[SideEffect, ...]:
        """Say why the script must not run at all, if its text shows that it ends a use."""
        found = filter(None, (use.harm_of_script(script) for use in self._uses))
        return tuple(_effect(f"{text}, so it was not run") for text in found)

    def ended_uses(self) -> tuple[SideEffect, ...]:
        """List the uses that the fix has ended, each once."""
        new: dict[str, str] = {}
        for harm in self._harms():
            if harm.where not in self._before or harm.day < self._before[harm.where]:
                new.setdefault(harm.text, harm.where)
        return tuple(_effect(text, where) for text, where in new.items())

    def _harms(self) -> list[Harm]:
        return [harm for use in self._uses for harm in use.harms()]


class UseGuard:
    """Gathers the evidence, and keeps it for a while. `account` is the one that ran sudo."""

    def __init__(self, account: str, readings: Readings) -> None:
        self._account = account
        self._readings = readings
        self._uses: Sequence[Use] = ()
        self._gathered_at = 0.0

    def objections_by_rule(self, request: FindUses) -> dict[str, str]:
        """Return, for each rule that would end a use, words that follow "its fix"."""
        uses, found = self._recent_uses(), {}
        if request.only_with_a_way_around:
            uses = [use for use in uses if use.has_a_way_around]
        for rule in request.rules:
            if harms := list(filter(None, (use.harm_of_rule(rule) for use in uses))):
                found[rule.id] = f"would {harms[0]}"
        return found

    def watch(self) -> UseWatch:
        return UseWatch(self._recent_uses())

    def _recent_uses(self) -> Sequence[Use]:
        if not self._uses or time.monotonic() - self._gathered_at > FRESH_SECONDS:
            try:
                context = UseContext(self._account, self._readings, _services(), cron.jobs())
            except OSError:
                if self._uses:  # an earlier fix of the open change may have broken systemctl
                    return self._uses
                raise
            self._uses, self._gathered_at = [kind(context) for kind in KINDS], time.monotonic()
        return self._uses


def _services() -> list[units.Properties]:
    """List the services that run, or that a boot, a timer or a socket would start."""
    return [
        service
        for service in units.show(SERVICE_PROPERTIES, ["*.service"])
        if not units.is_fleeting(service["Id"])
        and (
            service["ActiveState"] == "active"
            or any(service[link] for link in ("WantedBy", "RequiredBy", "TriggeredBy"))
        )
    ]


def _effect(harm: str, where: str = "") -> SideEffect:
    return SideEffect(f"would {harm}", is_forbidden=True, where=where, ends_use=True)
