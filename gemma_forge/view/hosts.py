"""List the record's hosts with their runs, for the view's first page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gemma_forge.record import fleet as recorded_fleet
from gemma_forge.record.enums import RunStatus
from gemma_forge.record.fleet import FleetHost
from gemma_forge.record.reading import StoredRun
from gemma_forge.reports import fleet
from gemma_forge.reports.fleet import HostRow
from gemma_forge.run import standing
from gemma_forge.site.site_file import Site
from gemma_forge.site.waivers import Waiver


@dataclass(frozen=True)
class ListedHost:
    """A host as `status` sees it, with its runs."""

    row: HostRow
    host: FleetHost

    @property
    def runs(self) -> list[StoredRun]:
        """Return its runs, newest first."""
        return list(reversed(self.host.runs))

    @property
    def is_live(self) -> bool:
        return any(run.status is RunStatus.RUNNING for run in self.host.runs)


def listed(
    state_dir: Path, waivers: Sequence[Waiver] | None, site: Site, with_run: str | None = None
) -> list[ListedHost]:
    """List all hosts, or the one that has had this run.

    Those with a live run come first, and those that have left the fleet last. Between them the
    order is that of `status`.
    """
    hosts = recorded_fleet.hosts(state_dir)
    if with_run:
        hosts = [host for host in hosts if any(run.id == with_run for run in host.runs)]
    rows = standing.of_each_host(state_dir, hosts, waivers, site)
    host_of = {row.run_id: host for row, host in zip(rows, hosts, strict=True)}
    found = [ListedHost(row, host_of[row.run_id]) for row in fleet.most_pressing_first(rows)]
    return sorted(found, key=lambda one: (not one.is_live, not one.host.is_current))
