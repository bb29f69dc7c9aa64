"""Draft the waiver for a rule that the host's own work keeps open."""

from datetime import date, timedelta

import yaml

from gemma_forge import text
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.enums import Actor
from gemma_forge.record.rule import RuleState

DAYS = 90
_MOST_WORKLOADS = 3
_LINE_WIDTH = 90


def for_rule(rule: RuleState) -> str | None:
    """Return an entry for the waiver file, if the rule was given up and nothing would close it.

    It names this one rule, and not its whole requirement. Its approver is empty, so the waiver file
    refuses it until a person has put a name there.
    """
    selection = rule.selection
    is_given_up = rule.result is Result.FAIL and selection.deferred is not None
    has_a_way_on = rule.waiver or rule.proposed or selection.wants_key
    reason = _work_at_stake(rule)
    if has_a_way_on or not (is_given_up and reason):
        return None
    if selection.deferred_by is Actor.WORKER:
        reason += f" The Worker found no fix that keeps both: {selection.deferred}"
    entry = {
        "rule": rule.id,
        "reason": text.one_line(reason),
        "approver": "",
        "expires": date.today() + timedelta(days=DAYS),
    }
    return yaml.safe_dump([entry], sort_keys=False, allow_unicode=True, width=_LINE_WIDTH)


def _work_at_stake(rule: RuleState) -> str | None:
    """Name the work that the rule's fix would end. It quotes no output, since checklists get it."""
    if rule.selection.in_use:
        return f"Its fix {rule.selection.in_use}."
    ready = (fix for fix in rule.selection.left_out.values() if fix.is_ready)
    names = list(dict.fromkeys(workload.name for fix in ready for workload in fix.broken))
    return (
        f"On a twin of the host, its fix broke {some(names, _MOST_WORKLOADS)}." if names else None
    )
