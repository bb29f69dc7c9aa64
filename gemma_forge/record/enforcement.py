"""A rule that the scanner passes is a finding all the same while its setting is not in force."""

import re
from collections.abc import Mapping

from gemma_forge.protocol.messages.inspection import Enforcement, SettingStatus
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.rule_spec import RuleSpec

SCANNER_ONLY = "scanner only"


def by_site(demands: Mapping[str, RuleSpec], scripts: Mapping[str, str]) -> dict[str, Enforcement]:
    """Rules that hold a placeholder, or a value that the site has changed since their fix.

    `scripts` are the kept fixes, by rule.
    """
    found = {}
    for rule_id, demand in demands.items():
        if demand.placeholder:
            found[rule_id] = f"the host has the content's placeholder {demand.placeholder}"
        for name, value in demand.inputs:
            used = re.findall(rf"(?m)^{re.escape(name)}='([^']*)'", scripts.get(rule_id, ""))
            if used and used[0] != value:
                found[rule_id] = (
                    f"its fix was made with {name} {used[0]}, and the site now says {value}"
                )
    return {rule_id: Enforcement(SettingStatus.OVERRIDDEN, why) for rule_id, why in found.items()}


def of_passing(scanned: Results, read: Mapping[str, Enforcement]) -> dict[str, Enforcement]:
    return {r: found for r, found in read.items() if scanned.get(r) is Result.PASS}


def overlaid(scanned: Results, enforcement: Mapping[str, Enforcement]) -> Results:
    lacking = (r for r, found in enforcement.items() if found.force is not SettingStatus.IN_FORCE)
    return {**scanned, **dict.fromkeys(lacking, Result.FAIL)}


def why_not_in_force(found: Enforcement | None) -> str | None:
    if not found or found.force is SettingStatus.IN_FORCE:
        return None
    return f"passes the scanner, but is not in force: {found.reason}"


def basis(found: Enforcement | None) -> str:
    """What the claim rests on that a rule passes."""
    return f"in force: {found.reason}" if found else SCANNER_ONLY
