"""Decide which of the units that started or stopped did so because of the fixes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping

from gemma_forge.on_host.system import units
from gemma_forge.on_host.system.commands import run

# By what happened to a unit: the properties of a cause that list it, and its own that list one.
_STARTS = ("Wants", "Requires", "BindsTo", "Upholds", "Triggers", "OnFailure"), ("TriggeredBy",)
_STOPS = (
    ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "Conflicts", "PropagatesStopTo"),
    ("Requires", "Requisite", "BindsTo", "PartOf", "Conflicts"),
)
_PROPERTIES = ",".join(sorted({"Id"}.union(*_STARTS, *_STOPS)))
# Nearly every unit has a link to these, which says nothing.
_HUBS = {"sysinit.target", "basic.target", "shutdown.target", "umount.target"}

Links = Mapping[str, Mapping[str, str]]  # by unit, its properties


def of_fixes(
    named: Collection[str], started: Collection[str], stopped: Collection[str]
) -> set[str]:
    """Select the units that are `named`, or that systemd moved along with one of those.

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
    # A target passes an order on. One that was pulled in is no cause of a stop.
    pulled = _spread(own, {*started, *targets}, links, *_STARTS)
    causes = own | pulled.intersection(started)
    return moved & (pulled | _spread(causes, {*stopped, *targets}, links, *_STOPS))


def left_without(removed: Collection[str]) -> set[str]:
    """Find the units that have not ended, although their unit file or program was `removed`."""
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
    """Tell whether systemd ended this run of a unit on an order, and not because it died."""
    matches = [f"INVOCATION_ID={invocation}", "JOB_TYPE=stop", "JOB_TYPE=restart"]
    found = run(["journalctl", "--boot", "--quiet", "--lines=1", "--output=cat", *matches], 20)
    return found.status == 0 and bool(found.stdout.strip())


def _links(names: Collection[str]) -> dict[str, dict[str, str]]:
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
    """Add each candidate to the causes that is linked to one, until no more are."""

    def listed(name: str, properties: Collection[str]) -> set[str]:
        return {other for one in properties for other in links.get(name, {}).get(one, "").split()}

    reached = set(causes)
    while True:
        more = {other for name in reached for other in listed(name, forward)} & candidates
        more |= {name for name in candidates if listed(name, backward) & reached}
        if more <= reached:
            return reached
        reached |= more
