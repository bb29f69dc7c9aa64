"""Draft entries for the waiver file. A person must name the approver before one holds."""

from dataclasses import replace
from datetime import date, timedelta

import yaml

from gemma_forge import text
from gemma_forge.protocol.results import Result
from gemma_forge.protocol.wording import some
from gemma_forge.record.blame import local_obstacle
from gemma_forge.record.change_text import observed_failure
from gemma_forge.record.enums import Actor
from gemma_forge.record.rule import RuleState
from gemma_forge.scap.content.origin import RuleOrigin, stig_id_of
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
    return _as_text(_new(rule, host_name, reason))


def for_open_rule(rule: RuleState, host_name: str) -> str:
    """Return an entry for the waiver file for any failing rule, with an empty approver.

    It renews the rule's waiver if there is one. Otherwise its reason is what the record knows, or
    is empty too.
    """
    if held := rule.waiver or rule.ended_waiver:
        start = max(held.expires, date.today()) if rule.waiver else date.today()
        return _as_text(replace(held, approver="", expires=start + timedelta(days=DAYS)))
    reason = _reason(rule) or _work_at_stake(rule) or _obstacle(rule)
    return _as_text(_new(rule, host_name, reason))


def _new(rule: RuleState, host_name: str, reason: str) -> Waiver:
    name = stig_id_of(rule.id) if rule.origin is RuleOrigin.BENCHMARK else rule.id
    hosts = (text.one_line(host_name).lower(),) if host_name else ()
    return Waiver(name, text.one_line(reason), "", date.today() + timedelta(days=DAYS), hosts)


def _as_text(waiver: Waiver) -> str:
    entries = [waiver.as_entry()]
    return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=_LINE_WIDTH)


def _obstacle(rule: RuleState) -> str:
    """Say in general words what keeps the rule open. Like `_work_at_stake`, it quotes no output."""
    if rule.selection.needs_person:
        return "No script can close it on this host."
    if rule.harmful_at_boot:
        return "With its fix, a check of the host failed after a reboot."
    if any(change.harm and observed_failure(change, rule.id) for change in rule.tries):
        return "With its fix, a check of the host failed."
    if rule.left_out:
        return "Its fix failed on a twin of the host."
    if rule.not_in_force or any(local_obstacle(change, rule.id) for change in rule.tries[-1:]):
        return "Its fix conflicts with the host's own settings."
    return ""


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
