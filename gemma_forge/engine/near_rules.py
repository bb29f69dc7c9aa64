"""Choose the rules to scan after a change, since a scan of the whole profile takes too long.

A rule is near a change if the change may have altered its result. That is a guess from names and
paths. The scan of the whole profile at the end of a run finds what it has missed.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from gemma_forge.engine.inputs import KnownRule
from gemma_forge.protocol.messages.changes import Differences
from gemma_forge.protocol.results import Result


def to_scan(
    own_ids: Collection[str], differences: Differences, rules: Mapping[str, KnownRule]
) -> list[str]:
    """List the change's own rules, and those near it that are quick to check."""
    own = [rules[rule_id].info for rule_id in own_ids]
    groups = {info.group for info in own if info.group is not None}
    benchmark_requirements = {info.stig_ids[0] for info in own if info.is_of_benchmark}
    changed = set(differences.files)
    changed_as_lines = "".join(f"\n{path}" for path in differences.files)
    names = [
        *differences.installed,
        *differences.removed,
        *(unit.rpartition(".")[0] for unit in (*differences.started, *differences.stopped)),
        *(key.replace(".", "_") for key in differences.sysctls),
    ]

    def is_near(rule: KnownRule) -> bool:
        info = rule.info
        return (
            # One fix often closes other rules of its group. A rule on a service takes seconds to
            # check, so it waits until its unit is among the names.
            (info.group in groups and rule.result is not Result.PASS and not info.asks_systemd)
            # A fix for DISA's check may spoil the content's check of the same requirement.
            or not benchmark_requirements.isdisjoint(info.stig_ids)
            or rule.is_held
            or bool(rule.exceptions)
            # A new package may make a rule apply.
            or (bool(differences.installed) and rule.result is Result.NOT_APPLICABLE)
            or not changed.isdisjoint(rule.kept_files)
            or any(name in info.id for name in names)
            or any(f"\n{path}" in changed_as_lines for path in info.described_paths)
        )

    def is_watched(rule: KnownRule) -> bool:
        return rule.result is not Result.NOT_SELECTED and not rule.info.is_slow_to_check

    return [
        rule_id
        for rule_id, rule in rules.items()
        if rule_id in own_ids or (is_watched(rule) and is_near(rule))
    ]


def of_benchmark(own_ids: Collection[str], rules: Mapping[str, KnownRule]) -> list[str]:
    """List DISA's checks of the same requirements, where those are not findings of their own yet.

    Such a check becomes a finding if it still fails when the content's rules pass.
    """
    requirements = {stig_id for rule_id in own_ids for stig_id in rules[rule_id].info.stig_ids}
    return sorted(
        rule_id
        for rule_id, rule in rules.items()
        if rule.info.is_of_benchmark
        and rule.info.stig_ids[0] in requirements
        and rule.result is Result.NOT_SELECTED
    )
