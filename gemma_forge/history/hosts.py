"""Tell which runs were on the same host, whatever name or address it had then."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RunOnHost:
    run_id: str
    target: str
    host_id: str = ""  # empty if it never reached the host, or is of the first release
    host_name: str = ""
    runs_on_host: Sequence[str] = ()


def host_of_each(runs: Sequence[RunOnHost]) -> dict[str, str]:
    """For each run, a key that the runs on one host share. `runs` are oldest first."""
    hosts = {}
    for place, run in enumerate(runs):
        if run.host_id:
            hosts[run.run_id] = run.host_id
            continue
        # An address can be given to another machine, so the nearest run in time decides.
        nearest = [*runs[place + 1 :], *reversed(runs[:place])]
        known = (other for other in nearest if other.host_id and other.target == run.target)
        found = next(known, None) or _under_another_name(run, runs)
        hosts[run.run_id] = found.host_id if found else f"target {run.target}"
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
