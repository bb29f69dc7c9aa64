"""Put together the fixes' share in the host's state, from the evidence in the ledger."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from gemma_forge.on_host.attribution import runtime, scopes, unit_causes
from gemma_forge.on_host.attribution.runtime import Delta, Runtime, TargetState
from gemma_forge.on_host.system import compare, units
from gemma_forge.on_host.system.units import Unit

# These go on setting the host up after their start has ended, and take that down as they stop.
_LASTING_UNITS = {"firewalld.service", "NetworkManager.service"}
_KINDS = {
    "installed": "the package {}",
    "removed": "the package {}",
    "started": "{}",
    "stopped": "{}",
    "sysctls": "the sysctl {}",
    "mounts": "the mount of {}",
    "firewall": "the firewall's {}",
    "network": "the network's {}",
}


def shown(
    before: Runtime, ended: Runtime, now: Runtime, moves: Sequence[Delta], named: Collection[str]
) -> Delta:
    """Return what the fixes are shown to have changed: their `moves` and the units they moved."""
    delta = {part: runtime.net(part, values, moves) for part, values in ended.parts().items()}
    own_units = _units(before.units, ended.units, now.units, {*named, *delta["mounts"]})
    delta["units"] = runtime.pairs(before.units, now.units, own_units)
    lasting = scopes.of_words(" ".join(own_units & _LASTING_UNITS))
    for part, moved in runtime.between(before, now).items():
        delta[part] |= {k: pair for k, pair in moved.items() if scopes.includes(lasting, part, k)}
    return delta


def whole(before: Runtime, ended: Runtime, now: Runtime) -> Delta:
    """Return all that has changed, for a time of which the ledger knows nothing."""
    moved = set().union(*runtime.moved_units(before.units, ended.units, now.units))
    late = now if moved.intersection(units.NETWORK_UNITS) else ended
    delta = runtime.between(before, ended)
    delta |= {p: runtime.between(before, late)[p] for p in ("sysctls", "firewall", "network")}
    return delta | {"units": runtime.pairs(before.units, now.units, moved)}


def unexplained(before: Runtime, ended: Runtime, delta: Delta) -> Iterator[str]:
    """Name what changed until the fixes `ended`, and is not in their `delta`."""
    for kind, names in before.differences(TargetState(ended, [delta]).whole(ended)).items():
        yield from map(_KINDS[kind].format, names)


def units_of_one_fix(
    before: Mapping[str, str], now: Mapping[str, str], named: Collection[str]
) -> list[str]:
    """List the units that one fix has moved. `before` and `now` are `units.invocations`."""
    moved = {name for name in compare.different(before, now) if not units.is_fleeting(name)}
    stopped = moved & before.keys()
    own = unit_causes.of_fixes(named, moved - stopped, stopped)
    return sorted(own | {n for n in stopped - own if not unit_causes.was_told_to_stop(before[n])})


def _units(
    before: dict[str, Unit], ended: dict[str, Unit], now: dict[str, Unit], named: set[str]
) -> set[str]:
    """Select the units that the fixes ordered, and those that broke down.

    Nobody makes a unit fail or an enabled service die on purpose, so that counts as the fixes'.
    """
    failed, started, stopped = runtime.moved_units(before, ended, now)
    own = failed | unit_causes.of_fixes(named, started, stopped)
    lasting = (n for n in stopped - own if before[n].wanted or (n in now and now[n].running))
    died = {n for n in lasting if not unit_causes.was_told_to_stop(before[n].invocation)}
    return own | died | unit_causes.of_fixes(died | failed, (), stopped - own)
