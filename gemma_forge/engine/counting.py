"""Which results count. The scanner's word is not the last one.

A rule that the scanner passes is still a finding while its setting is not in force. A check of
DISA's benchmark is a finding of its own only where the content does not report the same problem.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from gemma_forge.protocol import script_inputs
from gemma_forge.protocol.messages.inspection import Enforcement, SettingStatus
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec


def by_site(specs: Mapping[str, RuleSpec], scripts: Mapping[str, str]) -> dict[str, Enforcement]:
    """Return the rules whose setting is not what the site wants, whatever the scanner says.

    Such a rule is checked against a placeholder of the content, or the site has changed a value
    since its fix was made. `scripts` are the kept fixes, by rule.
    """
    found = {}
    for rule_id, spec in specs.items():
        if spec.placeholder:
            found[rule_id] = f"the host has the content's placeholder {spec.placeholder}"
        for name, value in spec.inputs:
            used = script_inputs.value_in(scripts.get(rule_id, ""), name)
            if used is not None and used != value:
                found[rule_id] = (
                    f"its fix was made with {name} {used}, and the site now says {value}"
                )
    return {rule_id: Enforcement(SettingStatus.OVERRIDDEN, why) for rule_id, why in found.items()}


def of_passing(scanned: Results, readings: Mapping[str, Enforcement]) -> dict[str, Enforcement]:
    """Keep the readings of the rules that the scanner passes. The other rules fail anyway."""
    return {r: found for r, found in readings.items() if scanned.get(r) is Result.PASS}


def overlaid(scanned: Results, enforcement: Mapping[str, Enforcement]) -> Results:
    """Return the results with FAIL for each rule whose setting is not in force."""
    lacking = (r for r, found in enforcement.items() if found.force is not SettingStatus.IN_FORCE)
    return {**scanned, **dict.fromkeys(lacking, Result.FAIL)}


def disagreements(
    of_benchmark: Results,
    of_content: Results,
    requirements: Mapping[str, Sequence[str]],
    followed: Collection[str],
) -> Results:
    """Return the benchmark's results that count as rules of their own.

    Where a rule of the content fails for the same requirement, only that one is the finding.
    `requirements` has the STIG IDs of the rules of both. The `followed` rules have counted before,
    and go on counting so that they can become fixed.
    """
    failing = (r for r, result in of_content.items() if result is Result.FAIL)
    reported = {stig_id for rule_id in failing for stig_id in requirements.get(rule_id, ())}
    return {
        rule_id: result
        for rule_id, result in of_benchmark.items()
        if rule_id in followed
        or (result is Result.FAIL and requirements[rule_id][0] not in reported)
    }
