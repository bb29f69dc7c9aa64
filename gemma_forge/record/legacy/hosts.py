"""Tell which runs were on the same host, including runs that recorded too little about it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gemma_forge.record.enums import Kind
from gemma_forge.record.storage import machines
from gemma_forge.record.storage.database import query
from gemma_forge.record.storage.machines import RunOnHost

# For a query of `runs`. The first release has no event `host`, and only the host's name elsewhere.
HOST_NAME_SQL = f"""(SELECT iif(json_valid(data),
    json_object('host_name', coalesce(json_extract(data, '$.host_name'), '')), NULL)
    FROM events WHERE run_id = runs.id AND kind = '{Kind.RULES}')"""
_BOOTS = f"""SELECT run_id, iif(json_valid(data), json_extract(data, '$.boot'), NULL) FROM events
    WHERE run_id IN (SELECT value FROM json_each(?)) AND kind = '{Kind.RULES}' ORDER BY id"""


def host_of_each(state_dir: Path, runs: Sequence[RunOnHost]) -> dict[str, str]:
    """Return for each run a key that the runs on one host share. `runs` are oldest first."""
    runs = _with_boots(state_dir, runs)
    by_host_id = defaultdict(list)
    for run in (run for run in runs if run.host_id):
        by_host_id[run.host_id].append(run)
    hosts = {
        run.run_id: f"{host_id} {number}"
        for host_id, own in by_host_id.items()
        for number, machine in enumerate(machines.told_apart(own))
        for run in machine
    }
    for place, run in enumerate(runs):
        if run.host_id:
            continue
        # An address can be given to another machine, so the nearest run in time decides.
        nearest = [*runs[place + 1 :], *reversed(runs[:place])]
        known = (other for other in nearest if other.host_id and other.target == run.target)
        found = next(known, None) or _under_another_name(run, runs)
        hosts[run.run_id] = hosts[found.run_id] if found else f"target {run.target}"
    return hosts


def _with_boots(state_dir: Path, runs: Sequence[RunOnHost]) -> list[RunOnHost]:
    """Add the boot ids that older releases have stored only in the large event `rules`.

    They are read only where they can decide: for a host id that was seen at several targets.
    """
    targets = defaultdict(set)
    for run in runs:
        targets[run.host_id].add(run.target)
    lacking = [r.run_id for r in runs if r.host_id and not r.boot and len(targets[r.host_id]) > 1]
    boots = dict(query(state_dir, _BOOTS, json.dumps(lacking))) if lacking else {}
    return [replace(r, boot=boots[r.run_id]) if boots.get(r.run_id) else r for r in runs]


def _under_another_name(run: RunOnHost, runs: Sequence[RunOnHost]) -> RunOnHost | None:
    """Find a run at another address whose host still holds a change made at this run's target.

    The Ansible role puts a run's changes on other hosts too, so the host's name must also agree.
    """
    same_target = [other for other in runs if other.target == run.target]
    for later in (other for other in runs if other.host_id):
        if any(
            r.run_id in later.runs_on_host and r.host_name == later.host_name for r in same_target
        ):
            return later
    return None
