"""Find the live probes in this package, and run them."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Sequence

from gemma_forge.on_host import probes as package
from gemma_forge.on_host.probes.live_probe import LiveProbe, ProbeContext
from gemma_forge.on_host.system import commands
from gemma_forge.protocol.faults import Fault


def find_probes() -> list[LiveProbe]:
    """Import every module of the package, and return an instance of each probe that it defines.

    The helper calls this as it starts, since a fix may later keep Python from importing anything.
    """
    found: dict[str, LiveProbe] = {}
    for listed in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{listed.name}")
        for _, member in inspect.getmembers(module, inspect.isclass):
            is_own = member.__module__ == module.__name__
            if is_own and member is not LiveProbe and issubclass(member, LiveProbe):
                if member.name in found:
                    raise ValueError(f"two live probes have the name {member.name!r}")
                found[member.name] = member()
    return sorted(found.values(), key=lambda probe: (probe.position, probe.name))


def run_probes(probes: Sequence[LiveProbe], context: ProbeContext) -> dict[str, tuple[Fault, ...]]:
    """Return each probe's faults under its name, in the order of the probes."""

    def run(probe: LiveProbe) -> tuple[Fault, ...]:
        return tuple(probe.faults(context))

    slow = {p.name: commands.meanwhile(functools.partial(run, p)) for p in probes if p.is_slow}
    found = {probe.name: run(probe) for probe in probes if not probe.is_slow}
    found |= {name: wait() for name, wait in slow.items()}
    return {probe.name: found[probe.name] for probe in probes}
