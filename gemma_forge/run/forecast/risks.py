"""Gather a plan's risks, each once, with what this host and its twin show about it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from gemma_forge import text
from gemma_forge.protocol.messages.forecast import DescribeExposure
from gemma_forge.protocol.wording import some
from gemma_forge.protocol.workloads import Workload
from gemma_forge.remediation.planning import in_use
from gemma_forge.remediation.planning.order import KnownRisk
from gemma_forge.remediation.planning.plan import PlannedRule, Risk
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host
from gemma_forge.run.forecast.model import HostRisk

_DISRUPTIVE = "the content rates these fixes as disruptive, and does not say why"


@dataclass(frozen=True)
class RiskFinder:
    """`unproven` are the rules whose fixes were not rehearsed. `workloads` are the twin's."""

    worklist: Worklist
    host: Host
    unproven: Collection[str]
    workloads: Sequence[Workload]
    wanted_anyway: Collection[str]  # the site's `fix_anyway`

    async def of(self, steps: Sequence[PlannedRule]) -> list[HostRisk]:
        """List the risks, first those whose fixes no twin has tried. All `steps` have a script."""
        groups: dict[tuple[Risk, str], list[str]] = {}
        for step in steps:
            if step.risk is not Risk.LOW:
                is_known = step.undoes or self._known_risk(step.rule)
                harm = step.risk_reason if is_known and step.risk_reason else _DISRUPTIVE
                groups.setdefault((step.risk, harm), []).append(step.rule)
        found = [
            HostRisk(level=level, harm=harm, rules=rules, evidence=await self._evidence(rules))
            for (level, harm), rules in groups.items()
        ]
        return sorted(found, key=self._rank)

    def _rank(self, risk: HostRisk) -> tuple[bool, bool, int]:
        is_rehearsed = not any(rule_id in self.unproven for rule_id in risk.rules)
        known = self._known_risk(risk.rules[0])
        place = self.worklist.order.risk.index(known) if known else -1
        return risk.level is not Risk.HIGH, is_rehearsed, place

    def _known_risk(self, rule_id: str) -> KnownRisk | None:
        return self.worklist.order.known_risk(self.worklist[rule_id].rule)

    async def _evidence(self, rule_ids: Sequence[str]) -> list[str]:
        known, said = self._known_risk(rule_ids[0]), []
        if known and known.exposure:
            said.append(await self.host.ask(DescribeExposure(known.exposure)))
        if known and known.searched:
            said.append(self._search_for_use(rule_ids))
        return [*said, *self._on_twin(rule_ids, known)]

    def _search_for_use(self, rule_ids: Sequence[str]) -> str:
        """Say what the search found. A rule with evidence against it gets no script in a plan."""
        tasks = (self.worklist[rule_id] for rule_id in rule_ids)
        if exempt := [t.rule.id for t in tasks if in_use.is_exempt(t, self.wanted_anyway)]:
            return f"no evidence of use was looked for, since the site wants {some(exempt, 3)}"
        return "the search for evidence of use found nothing that relies on it"

    def _on_twin(self, rule_ids: Sequence[str], known: KnownRisk | None) -> Iterator[str]:
        """Say which workloads could have shown the harm on the twin, and how they did."""
        untried = [rule_id for rule_id in rule_ids if rule_id in self.unproven]
        if len(untried) == len(rule_ids):
            yield "it was not rehearsed"
            return
        if untried:
            yield f"of these fixes, {len(untried)} could not be rehearsed"
        kinds = known.workloads if known else ()
        if known and not kinds:  # no workload would show it
            return
        telling = [one for one in self.workloads if one.kind in kinds or not kinds]
        tried = Counter(one.kind.value if kinds else "workload" for one in telling if not one.fault)
        if counted := " and ".join(text.count(n, kind) for kind, n in tried.items()):
            yield f"{'with the others ' if untried else ''}on the twin, {counted} still worked"
        else:
            yield "the twin had no workload that would show it"
        if uncovered := [one.name for one in telling if one.fault]:
            yield f"it could not try {some(uncovered, 2)}"
