"""Handlers that read the host's settings and files."""

from __future__ import annotations

from collections.abc import Mapping

from gemma_forge.on_host.daemons.common import reloads
from gemma_forge.on_host.daemons.common.loaded import UnreadEdits
from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.inspection import (
    facts,
    in_force,
    inventory,
    rule_lines,
    search,
    site_facts,
    unreadable,
    workload_source,
)
from gemma_forge.on_host.log_delivery.delivery import Deliveries, with_delivery
from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import units
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.inspection import (
    CheckEnforcement,
    Enforcement,
    FindUnreachable,
    FindUnreadableLines,
    Inspect,
    ListUnpackagedFiles,
    ReadRuleLines,
    ReadSiteFacts,
    ReadWorkloadSource,
    Search,
)
from gemma_forge.protocol.messages.offenders import ReadInventory
from gemma_forge.protocol.places import Place

_MOST_LINES = 100  # of one file


def routes(readings: Readings) -> list[Route]:
    def check_enforcement(request: CheckEnforcement) -> dict[str, Enforcement]:
        programs = {one.program for each in request.expected.values() for one in each}
        read = readings.of(programs)
        unread = _unless_reloaded_next(readings.unread_edits(programs))
        found = in_force.judge(request.expected, read, request.unloaded, unread)
        return with_delivery(found, request.expected, Deliveries())

    def find_unreadable_lines(request: FindUnreadableLines) -> dict[str, tuple[Place, ...]]:
        return {
            path: tuple(Place(path, number) for number in unreadable.lines_of(path)[:_MOST_LINES])
            for path in request.paths
        }

    return [
        FindUnreadableLines.answered_by(find_unreadable_lines),
        CheckEnforcement.answered_by(check_enforcement),
        ReadRuleLines.answered_by(lambda request: rule_lines.read(request.words_by_place)),
        ReadInventory.answered_by(lambda _: inventory.read()),
        ReadSiteFacts.answered_by(lambda _: site_facts.read(readings)),
        ListUnpackagedFiles.answered_by(lambda request: site_facts.unpackaged(request.app_units)),
        FindUnreachable.answered_by(lambda request: site_facts.unreachable(request.servers)),
        Inspect.answered_by(lambda request: facts.inspect(request.topic, request.name)),
        ReadWorkloadSource.answered_by(lambda request: workload_source.read(request.origin)),
        Search.answered_by(lambda request: search.lines(request.path, request.words)),
    ]


def _unless_reloaded_next(edits: Mapping[str, UnreadEdits]) -> Mapping[str, UnreadEdits]:
    """Leave out the programs that the open change reloads, once it is measured, for its probes."""
    if not (edits and store_dir.manifest()):
        return edits
    paths = [path for one in edits.values() for path in one.paths]
    reloaded = reloads.programs_reloaded_before_probes(paths, units.read())
    return {program: one for program, one in edits.items() if program not in reloaded}
