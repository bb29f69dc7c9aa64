"""Tell which runs were on the same host, whatever name or address it had then."""

from collections import defaultdict
from collections.abc import Sequence

from gemma_forge.record import machines
from gemma_forge.record.machines import RunOnHost


def host_of_each(runs: Sequence[RunOnHost]) -> dict[str, str]:
    """Return for each run a key that the runs on one host share. `runs` are oldest first."""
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


def _under_another_name(run: RunOnHost, runs: Sequence[RunOnHost]) -> RunOnHost | None:
    """A rollout puts a run's changes on other hosts too, so the host's name must also agree."""
    same_target = [other for other in runs if other.target == run.target]
    for later in (other for other in runs if other.host_id):
        if any(
            r.run_id in later.runs_on_host and r.host_name == later.host_name for r in same_target
        ):
            return later
    return None
