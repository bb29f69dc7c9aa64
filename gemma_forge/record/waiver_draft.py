"""Draft the waiver for a rule that the host's own work keeps open, or that a person took back."""

from datetime import date, timedelta

import yaml

from gemma_forge import text
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.enums import Actor
from gemma_forge.record.rule import RuleState
from gemma_forge.site.waivers import Waiver

DAYS = 90
_MOST_WORKLOADS = 3
_LINE_WIDTH = 90


def for_rule(rule: RuleState, host_name: str) -> str | None:
    """Return an entry for the waiver file, if the rule was given up and nothing would close it.

    It names this one rule on this one host. Its approver is empty, so the waiver file refuses it
    until a person has put a name there.
    """
    if rule.result is not Result.FAIL or rule.waiver or not (reason := _reason(rule)):
        return None
    hosts = (text.one_line(host_name).lower(),) if host_name else ()
    expires = date.today() + timedelta(days=DAYS)
    entry = Waiver(rule.id, text.one_line(reason), "", expires, hosts).as_entry()
    return yaml.safe_dump([entry], sort_keys=False, allow_unicode=True, width=_LINE_WIDTH)


def _reason(rule: RuleState) -> str | None:
    selection = rule.selection
    if rule.taken_back:
        is_own = rule.taken_back.was_named  # the undo of a whole run says nothing about one rule
        return f"Its fix was taken back on {rule.taken_back.time:%Y-%m-%d}." if is_own else None
    reason = _work_at_stake(rule)
    if rule.proposed or selection.wants_key or selection.deferred is None or not reason:
        return None
    if selection.deferred_by is Actor.WORKER:
        reason += f" The Worker found no fix that keeps both: {selection.deferred}"
    return reason


def _work_at_stake(rule: RuleState) -> str | None:
    """Name the work that the rule's fix would end. It quotes no output, since checklists get it."""
    if rule.selection.in_use:
        return f"Its fix {rule.selection.in_use}."
    ready = (fix for fix in rule.selection.left_out.values() if fix.is_ready)
    names = list(dict.fromkeys(workload.name for fix in ready for workload in fix.broken))
    return (
        f"On a twin of the host, its fix broke {some(names, _MOST_WORKLOADS)}." if names else None
    )
