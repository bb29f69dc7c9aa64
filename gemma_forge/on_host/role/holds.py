"""Work out what the role must leave alone on this host: waived rules, exceptions, undone fixes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gemma_forge.engine.rollout_plan import RolloutPlan
from gemma_forge.on_host.role.request import RoleRequest, RolloutError
from gemma_forge.on_host.store import taken_back
from gemma_forge.protocol.addresses import names_host
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.session import ReadIdentity


@dataclass(frozen=True)
class Holds:
    """Both fields are by rule."""

    whole: Mapping[str, str]  # why the rule gets no fix, in words that follow "which"
    exceptions: Mapping[str, tuple[str, ...]]  # the accounts and paths that its fix must spare


async def on_this_host(link: Link, plan: RolloutPlan, request: RoleRequest) -> Holds:
    names = [request.target]
    if any(waiver.hosts for own in plan.waivers.values() for waiver in own):
        identity = await link.ask(ReadIdentity())
        names += [identity.host_name, identity.asset.full_name, *identity.asset.addresses]
    whole = dict.fromkeys(_undone(), "a person has undone on this host")
    exceptions = {}
    for rule_id, listed in plan.waivers.items():
        unexpired = (waiver for waiver in listed if waiver.last_day >= request.today)
        holding = [w for w in unexpired if any(names_host(h, names) for h in w.hosts or ["*"])]
        if not all(waiver.exceptions for waiver in holding):
            whole[rule_id] = "is waived"
        elif holding:
            exceptions[rule_id] = tuple(name for waiver in holding for name in waiver.exceptions)
    return Holds(whole, exceptions)


def _undone() -> set[str]:
    try:
        return taken_back.read()
    except taken_back.DamagedListError as error:
        raise RolloutError(str(error)) from error
