"""Handlers that read the host's settings and files."""

from __future__ import annotations

from gemma_forge.on_host.daemons.common.readings import Readings
from gemma_forge.on_host.inspection import facts, in_force, rule_lines, search, site_facts
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.inspection import (
    CheckEnforcement,
    Enforcement,
    FindUnreachable,
    Inspect,
    ListUnpackagedFiles,
    ReadRuleLines,
    ReadSiteFacts,
    Search,
)


def routes(readings: Readings) -> list[Route]:
    def check_enforcement(request: CheckEnforcement) -> dict[str, Enforcement]:
        programs = {one.program for each in request.expected.values() for one in each}
        return in_force.judge(request.expected, readings.of(programs), request.unloaded)

    return [
        CheckEnforcement.answered_by(check_enforcement),
        ReadRuleLines.answered_by(lambda request: rule_lines.read(request.words_by_place)),
        ReadSiteFacts.answered_by(lambda _: site_facts.read(readings)),
        ListUnpackagedFiles.answered_by(lambda request: site_facts.unpackaged(request.app_units)),
        FindUnreachable.answered_by(lambda request: site_facts.unreachable(request.servers)),
        Inspect.answered_by(lambda request: facts.inspect(request.topic, request.name)),
        Search.answered_by(lambda request: search.lines(request.path, request.words)),
    ]
