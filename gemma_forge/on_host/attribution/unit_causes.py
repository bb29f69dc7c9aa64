"""Decide which of the units that started or stopped did so because of the fixes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping

from gemma_forge.on_host.system import units
from gemma_forge.on_host.system.commands import run

# The dependencies along which a start or a stop spreads. Each pair has the properties in which the
# causing unit lists the affected one, and then those in which the affected unit lists its cause.
_STARTS = ("Wants", "Requires", "BindsTo", "Upholds", "Triggers", "OnFailure"), ("TriggeredBy",)
_STOPS = (
    ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "Conflicts", "PropagatesStopTo"),
    ("Requires", "Requisite", "BindsTo", "PartOf", "Conflicts"),
)
_PROPERTIES = ",".join(sorted({"Id"}.union(*_STARTS, *_STOPS)))
# Nearly every unit depends on these, so they explain nothing.
_HUBS = {"sysinit.target", "basic.target", "shutdown.target", "umount.target"}

Links = Mapping[str, Mapping[str, str]]  # each unit's dependency properties


def of_fixes(
    named: Collection[str], started: Collection[str], stopped: Collection[str]
) -> set[str]:
    """Select the units that are `named`, or that systemd started or stopped along with those.

    `named` may hold mount points, which stand for their units. A restart counts as a stop.
    """
    moved = {*started, *stopped}
    if "*" in named or moved.issubset(named):
        return moved
    if not named:
        return set()
    links = _links(named)
    own = set(links)
    links |= _links(moved - own)
    near = {name for unit in links.values() for value in unit.values() for name in value.split()}
    targets = {name for name in near - _HUBS - own if name.endswith(".target")}
    links |= _links(targets)
    # A target passes a start or a stop on. But one that was only pulled in has caused no stop.
    pulled = _spread(own, {*started, *targets}, links, *_STARTS)
    causes = own | pulled.intersection(started)
    return moved & (pulled | _spread(causes, {*stopped, *targets}, links, *_STOPS))


def left_without(removed: Collection[str]) -> set[str]:
    """Find the units that are still active or failed, although their file or program is gone."""
    if not removed:
        return set()
    unit_files = {os.path.basename(path) for path in removed if "/systemd/system/" in path}
    names = [name for name, version in units.versions().items() if version.state != "inactive"]
    found = set()
    for unit in units.show("Id,FragmentPath,ExecStart", names):
        is_named = not unit_files.isdisjoint((unit["Id"], re.sub(r"@.*\.", "@.", unit["Id"])))
        programs = [
            os.path.realpath(one.program) for one in units.parse_commands(unit["ExecStart"])
        ]
        has_lost_file = is_named and not os.path.exists(unit["FragmentPath"])
        if has_lost_file or any(program in removed for program in programs):
            found.add(unit["Id"])
    return found


def was_told_to_stop(invocation: str) -> bool:
    """Tell whether this run of a unit ended because of a stop or restart, and did not die."""
    matches = [f"INVOCATION_ID={invocation}", "JOB_TYPE=stop", "JOB_TYPE=restart"]
    found = run(["journalctl", "--boot", "--quiet", "--lines=1", "--output=cat", *matches], 20)
    return found.status == 0 and bool(found.stdout.strip())


def _links(names: Collection[str]) -> dict[str, dict[str, str]]:
    """Return the dependency properties of these units, by unit."""
    # systemctl refuses to show a template.
    names = [name for name in names if "@." not in name]
    return {unit["Id"]: unit for unit in units.show(_PROPERTIES, names)}


def _spread(
    causes: set[str],
    candidates: set[str],
    links: Links,
    forward: Collection[str],
    backward: Collection[str],
) -> set[str]:
    """Return the causes, plus each candidate that a chain of dependencies links to one."""

    def listed(name: str, properties: Collection[str]) -> set[str]:
        return {other for one in properties for other in links.get(name, {}).get(one, "").split()}

    reached = set(causes)
    while True:
        more = {other for name in reached for other in listed(name, forward)} & candidates
        more |= {name for name in candidates if listed(name, backward) & reached}
        if more <= reached:
            return reached
        reached |= more
