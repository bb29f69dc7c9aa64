"""Divide rules among scanners that run at once, so that they end at about the same time.

The rules of one scanner are called a lane.
"""

from collections.abc import Sequence

from gemma_forge.scap.content.names import matches
from gemma_forge.scap.scanning.results import short_id

# How many times longer than a usual rule these take. They walk every disk, or list every unit.
_COSTS = {"file_permissions_ungroupowned": 400, "no_files_unowned_by_user": 130, "service_*": 50}


def deal(full_ids: Sequence[str], most_lanes: int) -> list[list[str]]:
    """Divide the rules into lanes. None is empty, since oscap takes that to mean every rule."""
    lanes: list[list[str]] = [[] for _ in full_ids[:most_lanes]]
    loads = [0] * len(lanes)
    for full_id in sorted(full_ids, key=_cost, reverse=True):
        lightest = loads.index(min(loads))
        lanes[lightest].append(full_id)
        loads[lightest] += _cost(full_id)
    return lanes


def _cost(full_id: str) -> int:
    return next((cost for name, cost in _COSTS.items() if matches(short_id(full_id), [name])), 1)
