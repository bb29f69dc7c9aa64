"""Add up the ledger's evidence into the delta that the fixes caused in the host's running state.

The functions compare three readings: `before` the first fix, when the last one `ended`, and `now`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from gemma_forge.on_host.attribution import runtime, scopes, unit_causes
from gemma_forge.on_host.attribution.runtime import Delta, Runtime, TargetState
from gemma_forge.on_host.system import compare, units
from gemma_forge.on_host.system.units import Unit

# These go on configuring the host after systemd calls them started, and remove that as they stop.
_LASTING_UNITS = {"firewalld.service", "NetworkManager.service"}
# How a message names each kind of difference.
_WORDING = {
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
    """Return what the fixes are shown to have changed.

    `moves` are the ledger's entries for the fixes, and `named` the units that they gave orders
    about.
    """
    delta = {part: runtime.net(part, values, moves) for part, values in ended.parts().items()}
    own_units = _units(before.units, ended.units, now.units, {*named, *delta["mounts"]})
    delta["units"] = runtime.pairs(before.units, now.units, own_units)
    lasting = scopes.of_words(" ".join(own_units & _LASTING_UNITS))
    for part, moved in runtime.between(before, now).items():
        delta[part] |= {k: pair for k, pair in moved.items() if scopes.includes(lasting, part, k)}
    return delta


def whole(before: Runtime, ended: Runtime, now: Runtime) -> Delta:
    """Return everything that has changed, for a time of which the ledger knows nothing."""
    moved = set().union(*runtime.moved_units(before.units, ended.units, now.units))
    late = now if moved.intersection(units.NETWORK_UNITS) else ended
    delta = runtime.between(before, ended)
    delta |= {p: runtime.between(before, late)[p] for p in ("sysctls", "firewall", "network")}
    return delta | {"units": runtime.pairs(before.units, now.units, moved)}


def unexplained(before: Runtime, ended: Runtime, delta: Delta) -> Iterator[str]:
    """Describe what changed before the fixes ended, but is not in their `delta`."""
    for kind, names in before.differences(TargetState(ended, [delta]).whole(ended)).items():
        yield from map(_WORDING[kind].format, names)


def units_of_one_fix(
    before: Mapping[str, str], now: Mapping[str, str], named: Collection[str]
) -> list[str]:
    """List the units that one fix has started, stopped or restarted.

    `before` and `now` are results of `units.invocations`. A unit that ended without being told to
    counts as the fix's too.
    """
    moved = {name for name in compare.different(before, now) if not units.is_fleeting(name)}
    stopped = moved & before.keys()
    own = unit_causes.of_fixes(named, moved - stopped, stopped)
    return sorted(own | {n for n in stopped - own if not unit_causes.was_told_to_stop(before[n])})


def _units(
    before: dict[str, Unit], ended: dict[str, Unit], now: dict[str, Unit], named: set[str]
) -> set[str]:
    """Select the units whose change the fixes ordered, and those that broke down.

    Nobody makes a unit fail or an enabled service die on purpose, so that is blamed on the fixes.
    """
    failed, started, stopped = runtime.moved_units(before, ended, now)
    own = failed | unit_causes.of_fixes(named, started, stopped)
    lasting = (n for n in stopped - own if before[n].wanted or (n in now and now[n].running))
    died = {n for n in lasting if not unit_causes.was_told_to_stop(before[n].invocation)}
    return own | died | unit_causes.of_fixes(died | failed, (), stopped - own)
