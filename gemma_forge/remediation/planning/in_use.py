"""Block a rule whose fix would end something that the host is using, until the site wants it."""

from collections.abc import Collection, Iterable

from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.in_use import FindUses, RuleDemand
from gemma_forge.protocol.results import Result
from gemma_forge.record import events
from gemma_forge.record.store import Record
from gemma_forge.remediation.planning.task import Task
from gemma_forge.remediation.planning.worklist import Worklist
from gemma_forge.remote.host import Host

_CURE = "to fix it all the same, name the rule under `fix_anyway` in the site file"


async def block_rules_in_use(tasks: Iterable[Task], host: Host, record: Record) -> None:
    """Ask the host for evidence against these rules, and record it as their obstacle.

    A rule for which the site has a script of its own, or exceptions, is not blocked, since its fix
    may then be harmless. The host judges it by what it does.
    """
    wanted = record.state.site.fix_anyway
    rules = [
        _demand(task)
        for task in tasks
        if task.result is not Result.PASS and not is_exempt(task, wanted)
    ]
    if rules and (found := await host.ask(FindUses(rules))):
        blocked = {rule_id: f"{harm}; {_CURE}" for rule_id, harm in found.items()}
        record.add(events.ObstaclesFound(blocked=blocked, in_use=found))


async def shown_on(twin: Link, worklist: Worklist) -> list[str]:
    """List the blocked rules for which a twin has the evidence, and can judge a way around it."""
    rules = [_demand(task) for task in worklist.selected() if task.state.selection.in_use]
    return list(await twin.ask(FindUses(rules, only_with_a_way_around=True))) if rules else []


def _demand(task: Task) -> RuleDemand:
    return RuleDemand(task.rule.id, task.rule.spec.wanted, task.rule.values)


def is_exempt(task: Task, wanted_anyway: Collection[str]) -> bool:
    """Tell whether no evidence is looked for: the site wants the fix, or has one of its own."""
    has_own_fix = task.state.exceptions or any(f.source.is_chosen_by_site for f in task.fixes)
    return task.rule.id in wanted_anyway or bool(has_own_fix)
