"""Packages, services, ports, kernel values, mounts and firewall rules that a fix moved."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from gemma_forge.on_host.side_effects.effect import Effect, Kind, some
from gemma_forge.on_host.side_effects.rule_scope import RuleScope
from gemma_forge.on_host.system import firewall, packages, ports, sysctls, units
from gemma_forge.protocol.addresses import address_of, is_loopback


class Before:
    def __init__(self, *, by_model: bool) -> None:
        """Reading the firewall and the ports is too slow for a hundred vendor fixes."""
        self.running = units.invocations()
        self.firewall = firewall.read() if by_model else None
        self.ports = _ports() if by_model else None

    def read_ports(self) -> None:
        """Just before a vendor fix first asks a service, which alone can leave a port open."""
        if self.ports is None:
            self.ports = _ports()


def _ports() -> frozenset[str]:
    """A UDP port in the range that the kernel hands out is a client's."""
    lowest = int((sysctls.value("net.ipv4.ip_local_port_range") or "32768").split()[0])
    return frozenset(
        one.endpoint for one in ports.listening() if one.protocol == "tcp" or one.port < lowest
    )


class RuntimeJudge:
    """`moved` is what `Movers` found, and `new_units` are those whose files the fix wrote."""

    def __init__(
        self,
        before: Before,
        moved: Mapping[str, Sequence[str]],
        bearing: RuleScope,
        new_units: Collection[str],
    ) -> None:
        self._before = before
        self._moved = moved
        self._bearing = bearing
        self._new_units = new_units
        self._started_its_own = bool(moved.get("packages"))

    def effects(self, steady_units: Collection[str], at_boot: Collection[str]) -> Iterator[Effect]:
        """`at_boot` are the kernel values that files set, which `sysctl --system` loads anew."""
        yield from self._of_packages()
        if lasting := [
            name for name in self._moved.get("units", ()) if not units.is_fleeting(name)
        ]:
            yield from self._of_units(lasting, steady_units)
            yield from self._of_ports()
        yield from self._of_sysctls(at_boot)
        bearing = self._bearing
        points = (p for p in self._moved.get("mounts", ()) if not self._started_its_own)
        if stray := [p for p in points if not (bearing.names("mount") or bearing.covers(p))]:
            yield Effect(Kind.STRAY, f"changes the mount of {some(stray)}", stray[0])
        is_asked = any(re.search("firewall|tables", word) for word in bearing.demand.words)
        was = self._before.firewall
        if was is not None and not is_asked and firewall.different(was, firewall.read()):
            yield Effect(Kind.STRAY, "changes the firewall", "the firewall")

    def _of_packages(self) -> Iterator[Effect]:
        if not (moved := self._moved.get("packages")):
            return
        installed, names = packages.installed(), {key: packages.name_of(key) for key in moved}
        is_asked = any(map(self._bearing.names, names.values()))
        kept = set(installed.values())
        others = [name for name in names.values() if not self._bearing.names(name)]
        if removed := [name for name in others if name not in kept]:
            kind = Kind.NOTE if is_asked and self._bearing.demand.removes else Kind.STRAY
            yield Effect(kind, f"removes the package {some(removed)}", removed[0])
        if not is_asked and (added := [name for name in others if name in kept]):
            yield Effect(Kind.STRAY, f"installs the package {some(added)}", added[0])

    def _of_units(self, names: Sequence[str], steady: Collection[str]) -> Iterator[Effect]:
        bearing, before, now = self._bearing, self._before.running, units.invocations()
        by_package = bool(self._moved.get("packages"))
        own = [n for n in names if by_package or bearing.names_unit(n) or n in self._new_units]
        self._started_its_own |= any(name in now for name in own)
        for name in names:
            if name not in now:
                if name in steady and not (name in own and bearing.demand.removes):
                    yield Effect(Kind.STRAY, f"stops {name}", name)
            elif name in own:
                continue
            elif name in before:
                yield from [Effect(Kind.NOTE, f"restarts {name}", name)] * (name in steady)
            elif (unit := units.steady(units.read()).get(name)) and unit.pid:
                yield Effect(
                    Kind.NOTE if self._started_its_own else Kind.STRAY, f"starts {name}", name
                )

    def _of_ports(self) -> Iterator[Effect]:
        if (before := self._before.ports) is None:
            return
        now = _ports()
        if opened := sorted(now - before):
            is_local = all(is_loopback(address_of(port)) for port in opened)
            is_asked = any(name not in self._before.running for name in self._moved["units"])
            kind = Kind.NOTE if is_local or (is_asked and self._started_its_own) else Kind.WIDENING
            yield Effect(kind, f"opens {some(opened)}", opened[0])
        if closed := sorted(before - now):
            yield Effect(Kind.NOTE, f"closes {some(closed)}", closed[0])

    def _of_sysctls(self, at_boot: Collection[str]) -> Iterator[Effect]:
        """The kernel passes a value for all devices on to each, and forwarding moves others."""
        names = [sysctls.name_of(p) for p in self._moved.get("sysctls", ())]
        own = [name for name in names if self._bearing.names(name) or name in at_boot]
        ends = tuple(f".{name.rpartition('.')[2]}" for name in own)
        families = tuple(name[:9] for name in own if "forward" in name)
        stray = [name for name in names if not (name.endswith(ends) or name.startswith(families))]
        if stray and not self._started_its_own:
            first = sorted(stray, key=len)
            yield Effect(Kind.STRAY, f"sets the kernel's {some(first)}", first[0])
