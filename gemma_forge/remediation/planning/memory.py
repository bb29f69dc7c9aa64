"""Gather each rule's ready fixes, and recall what earlier runs proved or saw fail.

Only scripts and observations are remembered, never a model's advice.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.engine.exceptions import sparing
from gemma_forge.on_host.daemons.common.registry import script_to_load
from gemma_forge.protocol.fix import Fix, FixSource
from gemma_forge.protocol.messages.inspection import SettingStatus
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.record import events
from gemma_forge.record.blame import local_obstacle
from gemma_forge.record.change import Change, Key, State
from gemma_forge.record.change_text import observed_failure, why_not_closed
from gemma_forge.record.enums import Mode, RunStatus
from gemma_forge.record.outcome import Outcome
from gemma_forge.record.rule import RuleState
from gemma_forge.record.run import RunState
from gemma_forge.record.state import HostState
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.scap.content.rules import Rule
from gemma_forge.site import rules as site_rules
from gemma_forge.site.site_file import Site

_MAXPOLL = "var_time_service_set_maxpoll"


@dataclass(frozen=True)
class ProvedScript:
    """A script of the Worker's that was kept in an earlier run, and closed rules."""

    run_id: str
    script: str
    rule_ids: Sequence[str]  # the rules that it was written for
    fixed: Sequence[str]  # those that it closed, and that the run's last scan passed
    vendor_fixes_were_on: bool


def proved_scripts(hosts: Iterable[HostState], identity: str) -> list[ProvedScript]:
    """List the scripts proved on any host with this scan setup (`identity`), newest first.

    An undo on any host withdraws a script, until the Worker proves it anew.
    """
    runs = [(run, host) for host in hosts for run in host.runs.values()]
    withdrawn, proved = set[str](), []
    for run, host in sorted(runs, key=lambda pair: pair[0].started, reverse=True):
        for change in reversed(run.changes.values()):
            undone = (r for r in change.applied if change.key in host.rules[r].undone_by_a_person)
            withdrawn |= {ran.script for r in undone if (ran := change.run_for(r))}
            if change.script and run.setup.identity == identity:
                script, on = change.script.fix, run.options.vendor_fixes
                closed = (r for r in change.rule_ids if change.worked_for(r))
                fixed = [r for r in closed if run.outcomes.get(r) is Outcome.FIXED]
                if fixed and script not in withdrawn:
                    proved.append(ProvedScript(run.id, script, change.rule_ids, fixed, on))
    return proved


def ready_fixes(
    rules: Mapping[str, Rule],
    proved: Sequence[ProvedScript],
    state: HostState,
    run: RunState,
    site: Site,
) -> dict[str, list[Fix]]:
    """List each rule's ready fixes in the order in which to try them.

    That is the site's own fix, a built-in one, a proved script, and then the vendor's. The vendor's
    goes before a proved script if vendor fixes were off when that was proved. Where the files are
    right and a daemon has not read them, a reload comes before all but the site's own.
    """
    if not run.options.vendor_fixes:
        return {}
    fixes: dict[str, list[Fix]] = {rule_id: [] for rule_id in rules}
    for rule in rules.values():
        if rule.vendor_fix is not None:
            vendors = rule.narrowed_fix or rule.vendor_fix
            fixes[rule.id].append(Fix((rule.id,), vendors, FixSource.VENDOR))
    offered: set[str] = set()
    for one in proved:
        # The script changes all of its rules, so this run must be allowed to fix each.
        its_rules = [state.rules[r] for r in one.rule_ids if r in run.selected]
        if len(its_rules) == len(one.rule_ids) and not any(
            r.is_held or r.refusals for r in its_rules
        ):
            for rule_id in set(one.fixed) - offered:
                place = 0 if one.vendor_fixes_were_on else len(fixes[rule_id])
                fixes[rule_id].insert(
                    place, Fix((rule_id,), one.script, FixSource.PROVED, one.run_id)
                )
            offered |= set(one.fixed)
    assigned = {name: value for rule in rules.values() for name, value in rule.assigned.items()}
    for rule in rules.values():
        if script := site_rules.built_in_fix(site, rule.id, assigned.get(_MAXPOLL)):
            fixes[rule.id] = [Fix((rule.id,), script, FixSource.BUILT_IN)]
        elif site_rules.placeholder_key(site, rule):
            fixes[rule.id] = []
        if script := site_rules.fallback_fix(rule):
            fixes[rule.id].append(Fix((rule.id,), script, FixSource.BUILT_IN))
        if script := _reload_for(rule, state):
            fixes[rule.id].insert(0, Fix((rule.id,), script, FixSource.BUILT_IN))
        if own := site.fixes.get(rule.id.lower()):
            source = FixSource.UNREVIEWED if own.is_unreviewed else FixSource.SITE
            fixes[rule.id].insert(0, Fix((rule.id,), own.script, source))
    return fixes


def _reload_for(rule: Rule, state: HostState) -> str | None:
    """Return a fix that reloads the rule's daemon, if all that the rule lacks is a reload."""
    found = state.rules[rule.id].enforcement if rule.id in state.rules else None
    if not (found and found.force is SettingStatus.NEEDS_RESTART):
        return None
    return script_to_load(wanted.program for wanted in rule.spec.wanted)


def put_earlier_fixes_first(
    fixes: dict[str, list[Fix]], kept: Sequence[Kept], state: HostState
) -> None:
    """Move the script that once closed a drifted rule on this host to the front of its fixes."""
    latest = {r: (k.label.run_id, fix) for k in kept for fix in k.label.fixes for r in fix.rule_ids}
    for rule_id, (run_id, fix) in latest.items():
        if rule_id not in fixes or not (rule := state.rules[rule_id]).has_drifted:
            continue
        script = sparing(fix.script, ())
        same = [ready for ready in fixes[rule_id] if ready.script == script]
        others = (state.rules[r] for r in fix.rule_ids if r in state.rules)
        change = rule.changes.get((run_id, fix.change))
        # If the kept fix was the vendor's or the site's, today's text of it is the one to use.
        is_replaced = change and change.source_of(rule_id).is_packaged
        if not same and not is_replaced and not any(r.is_held or r.refusals for r in others):
            same = [Fix((rule_id,), script, FixSource.PROVED, run_id)]
        fixes[rule_id] = [*same, *(ready for ready in fixes[rule_id] if ready not in same)]


def spare_exceptions(fixes: dict[str, list[Fix]], state: HostState) -> None:
    """Keep each rule's fixes away from the accounts and paths that its waivers except."""
    for rule_id, own in fixes.items():
        if exceptions := rule_id in state.rules and state.rules[rule_id].exceptions:
            fixes[rule_id] = [replace(fix, script=sparing(fix.script, exceptions)) for fix in own]


@dataclass
class _Lessons:
    """What earlier runs show about one rule: the changes that failed, and why it was given up."""

    failures: list[Key] = field(default_factory=list)
    given_up: str | None = None


def recall(
    worklist: Worklist, state: HostState, run: RunState, *, may_reboot: bool
) -> events.Recalled:
    """Work out which failures, deferrals and pending reboots of earlier runs still hold."""
    options = run.options
    earlier = [r for r in state.runs.values() if r is not run and r.options.mode.remediates]
    comparable = {other.id for other in earlier if _is_comparable(other, run, state)}
    failures, given_up, pending = {}, {}, []
    for task in worklist.selected():
        rule_id = task.rule.id
        is_afresh = options.starts_afresh(rule_id)
        is_afresh |= not options.vendor_fixes  # such a run measures a model, so it starts clean
        # A run that may reboot applies the fix itself, so as to revert it if the boot fails.
        if (kept := _awaits_reboot(task.state, state.boot)) and (
            kept.run_id == run.id or not (is_afresh or may_reboot)
        ):
            pending.append(rule_id)
        if is_afresh or not task.state.has_failed:
            continue
        lessons = _lessons(task, earlier, comparable, state, worklist)
        if lessons.failures:
            failures[rule_id] = lessons.failures
        spent = (task.state.changes[key].run_for(rule_id) for key in lessons.failures)
        tried = {ran.script for ran in spent if ran}
        has_new_script = any(fix.proved_in and fix.script not in tried for fix in task.fixes)
        if lessons.given_up and task.is_open and not has_new_script:
            given_up[rule_id] = lessons.given_up
    recalled = [r for r in failures.keys() | given_up.keys() if worklist[r].is_open]
    rules = text.count(len(recalled), "rule")
    said = f"What failed or was given up in earlier runs holds for {rules}. --retry starts afresh."
    return events.Recalled(
        text=said if recalled else "", failures=failures, given_up=given_up, pending_reboot=pending
    )


def _awaits_reboot(rule: RuleState, boot: str) -> Change | None:
    """Return the change whose fix of the rule was kept in this boot and needs a reboot."""
    kept = rule.kept_by
    return kept if kept and rule.id in kept.evidence.pending_reboot and kept.boot == boot else None


def _is_comparable(other: RunState, run: RunState, state: HostState) -> bool:
    """Tell whether another run had the same scan setup, and left the host as it still is."""
    if other.setup.identity != run.setup.identity or not other.outcomes:
        return False
    if kept := [change for change in other.changes.values() if change.state is State.KEPT]:
        return any(map(state.fixes_in_place, kept))
    return other.last_findings == run.last_findings


def _lessons(
    task: Task,
    earlier: Sequence[RunState],
    comparable: set[str],
    state: HostState,
    worklist: Worklist,
) -> _Lessons:
    """Go through the earlier runs for one rule.

    A fix that did harm is remembered for as long as its text is the same. Other failures count only
    if their run is comparable with this one.
    """
    rule, lessons = task.state, _Lessons()
    for run in earlier:
        own = [c for c in rule.changes.values() if c.run_id == run.id and c.state != State.OPEN]
        outcome = run.outcomes.get(rule.id)
        was_narrowed = outcome is Outcome.WAIVED and any(c.worked_for(rule.id) for c in own)
        if outcome is Outcome.FIXED or was_narrowed:
            # It has drifted since, and can be fixed again with any fix that did no harm.
            worked = {_script(c, rule.id) for c in own if c.worked_for(rule.id)}
            harmful = (rule.changes[key] for key in lessons.failures)
            still = (c for c in (*harmful, *own) if _script(c, rule.id) not in worked)
            lessons = _Lessons([c.key for c in still if _did_harm(c, task)])
            continue
        for change in own:
            if _did_harm(change, task) or (run.id in comparable and _failed(change, rule, state)):
                lessons.failures.append(change.key)
        # Without a kept change the host is as the user found it, and a new run is a new try.
        is_final = run.options.mode is Mode.AGENTS and run.status is RunStatus.COMPLETE
        if is_final and run.id in comparable and any(map(state.fixes_in_place, state.changes())):
            lessons.given_up = _why_given_up(rule, run, own, worklist) or lessons.given_up
    return lessons


def _script(change: Change, rule_id: str) -> str | None:
    ran = change.run_for(rule_id)
    return ran.script if ran else None


def _did_harm(change: Change, task: Task) -> bool:
    """Tell whether the rule's fix broke the host, and has not been replaced by a new text."""
    rule = task.rule
    at_once = (
        change.harm and observed_failure(change, rule.id) and rule.id not in change.evidence.dropped
    )
    if not (at_once or change.key in task.state.harmful_at_boot):
        return False
    return not change.source_of(rule.id).is_packaged or _script(change, rule.id) in (
        rule.narrowed_fix or rule.vendor_fix,
        *(fix.script for fix in task.fixes),
    )


def _failed(change: Change, rule: RuleState, state: HostState) -> bool:
    """Tell whether the change's fix of the rule failed in a way that would happen again.

    A kept fix has failed too, if its run ended with the rule open and no reboot is due.
    """
    if change.worked_for(rule.id):
        is_due = rule.id in change.evidence.pending_reboot and change.boot == state.boot
        return rule.has_fix_in(change) and not is_due
    # The line that was in the way may be gone by now, and only a new try can tell.
    is_local = local_obstacle(change, rule.id) and not change.script
    return bool(observed_failure(change, rule.id)) and not is_local


def _why_given_up(
    rule: RuleState, run: RunState, own: Sequence[Change], worklist: Worklist
) -> str | None:
    """Say why that run gave the rule up, unless the reason may no longer hold."""
    # Whether an access rule is refused depends on this run's settings.
    was_blocked = not own and any(entry.names(rule.id) for entry in worklist.order.access)
    was_blocked |= rule.id in run.blocked  # each run looks for such obstacles anew
    was_blocked |= bool(site_rules.placeholder_key(Site(), worklist[rule.id].rule))
    is_open = run.outcomes.get(rule.id) not in (None, Outcome.PENDING_REBOOT)
    was_undone = any(c.key in rule.undone and c.key not in rule.harmful_at_boot for c in own)
    if was_blocked or not is_open or was_undone or rule.id in run.stuck:
        return None
    said = run.deferred.get(rule.id) or (own and why_not_closed(own[-1], rule.id))
    return f"{said} (run {run.id})" if said else None
