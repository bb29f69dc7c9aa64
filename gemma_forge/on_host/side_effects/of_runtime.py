"""Judge the packages, services, ports, sysctls, mounts and firewall rules that a fix changed."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from gemma_forge.on_host.side_effects.effect import Effect, EffectKind
from gemma_forge.on_host.side_effects.rule_scope import RuleScope
from gemma_forge.on_host.system import firewall, packages, ports, sysctls, units
from gemma_forge.protocol.wording import some

_MOST_NAMED = 4


class RuntimeBefore:
    """The running state just before a fix."""

    def __init__(self, *, by_model: bool) -> None:
        """Read the state. The firewall and the ports are slow, and read only for a model's fix."""
        self.running = units.invocations()
        self.firewall = firewall.read() if by_model else None
        self.ports = _ports() if by_model else None

    def read_ports(self) -> None:
        """Read the ports now, because a vendor fix is about to contact a service.

        Only a service can leave a port open after the fix has ended.
        """
        if self.ports is None:
            self.ports = _ports()


def _ports() -> dict[str, ports.ListeningSocket]:
    """Return the listening ports. A UDP port in the ephemeral range is a client's, and left out."""
    lowest = int((sysctls.value("net.ipv4.ip_local_port_range") or "32768").split()[0])
    lasting = (one for one in ports.listening() if one.protocol == "tcp" or one.port < lowest)
    return {one.endpoint: one for one in lasting}


class RuntimeJudge:
    """Finds the side effects among one fix's changes of the running state.

    `moved` lists what the fix changed, by part. `new_units` are the units whose files it wrote.
    """

    def __init__(
        self,
        before: RuntimeBefore,
        moved: Mapping[str, Sequence[str]],
        scope: RuleScope,
        new_units: Collection[str],
    ) -> None:
        self._before = before
        self._moved = moved
        self._scope = scope
        self._new_units = new_units
        self._started_its_own = bool(moved.get("packages"))

    def effects(self, steady_units: Collection[str], at_boot: Collection[str]) -> Iterator[Effect]:
        """Yield the side effects.

        `at_boot` are the sysctls that files set, which any `sysctl --system` loads again.
        """
        yield from self._of_packages()
        if lasting := [
            name for name in self._moved.get("units", ()) if not units.is_fleeting(name)
        ]:
            yield from self._of_units(lasting, steady_units)
            yield from self._of_ports()
        yield from self._of_sysctls(at_boot)
        scope = self._scope
        points = (p for p in self._moved.get("mounts", ()) if not self._started_its_own)
        if unasked := [p for p in points if not (scope.names("mount") or scope.covers(p))]:
            yield Effect(
                EffectKind.OUT_OF_SCOPE,
                f"changes the mount of {some(unasked, _MOST_NAMED)}",
                unasked[0],
            )
        is_asked = any(re.search("firewall|tables", word) for word in scope.spec.words)
        was = self._before.firewall
        if was is not None and not is_asked and firewall.different(was, firewall.read()):
            yield Effect(EffectKind.OUT_OF_SCOPE, "changes the firewall", "the firewall")

    def _of_packages(self) -> Iterator[Effect]:
        if not (moved := self._moved.get("packages")):
            return
        installed, names = packages.installed(), {key: packages.name_of(key) for key in moved}
        is_asked = any(map(self._scope.names, names.values()))
        kept = set(installed.values())
        others = [name for name in names.values() if not self._scope.names(name)]
        if removed := [name for name in others if name not in kept]:
            kind = (
                EffectKind.NOTE
                if is_asked and self._scope.spec.removes
                else EffectKind.OUT_OF_SCOPE
            )
            yield Effect(kind, f"removes the package {some(removed, _MOST_NAMED)}", removed[0])
        if not is_asked and (added := [name for name in others if name in kept]):
            yield Effect(
                EffectKind.OUT_OF_SCOPE,
                f"installs the package {some(added, _MOST_NAMED)}",
                added[0],
            )

    def _of_units(self, names: Sequence[str], steady: Collection[str]) -> Iterator[Effect]:
        scope, before, now = self._scope, self._before.running, units.invocations()
        by_package = bool(self._moved.get("packages"))
        own = [n for n in names if by_package or scope.names_unit(n) or n in self._new_units]
        self._started_its_own |= any(name in now for name in own)
        for name in names:
            if name not in now:
                if name in steady and not (name in own and scope.spec.removes):
                    yield Effect(EffectKind.OUT_OF_SCOPE, f"stops {name}", name)
            elif name in own:
                continue
            elif name in before:
                if name in steady:
                    yield Effect(EffectKind.NOTE, f"restarts {name}", name)
            elif (unit := units.steady(units.read()).get(name)) and unit.pid:
                yield Effect(
                    EffectKind.NOTE if self._started_its_own else EffectKind.OUT_OF_SCOPE,
                    f"starts {name}",
                    name,
                )

    def _of_ports(self) -> Iterator[Effect]:
        if (before := self._before.ports) is None:
            return
        now = _ports()
        if opened := sorted(now.keys() - before.keys()):
            is_local = all(now[endpoint].is_loopback for endpoint in opened)
            is_asked = any(name not in self._before.running for name in self._moved["units"])
            kind = (
                EffectKind.NOTE
                if is_local or (is_asked and self._started_its_own)
                else EffectKind.WIDENING
            )
            yield Effect(kind, f"opens {some(opened, _MOST_NAMED)}", opened[0])
        if closed := sorted(before.keys() - now.keys()):
            yield Effect(EffectKind.NOTE, f"closes {some(closed, _MOST_NAMED)}", closed[0])

    def _of_sysctls(self, at_boot: Collection[str]) -> Iterator[Effect]:
        """Yield the sysctls that the rule does not explain.

        The kernel copies a value for all devices to each one, and a change of forwarding changes
        other values of its family.
        """
        names = [sysctls.name_of(p) for p in self._moved.get("sysctls", ())]
        own = [name for name in names if self._scope.names(name) or name in at_boot]
        ends = tuple(f".{name.rpartition('.')[2]}" for name in own)
        families = tuple(name[:9] for name in own if "forward" in name)
        unasked = [name for name in names if not (name.endswith(ends) or name.startswith(families))]
        if unasked and not self._started_its_own:
            first = sorted(unasked, key=len)
            yield Effect(
                EffectKind.OUT_OF_SCOPE, f"sets the kernel's {some(first, _MOST_NAMED)}", first[0]
            )
