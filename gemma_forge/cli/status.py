"""Carry out `status` and `retire`, and print the table of hosts."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli import output as printing
from gemma_forge.cli import writing
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.protocol.wording import some
from gemma_forge.record import fleet as recorded_fleet
from gemma_forge.record import waiver_matching
from gemma_forge.record.fleet import FleetHost
from gemma_forge.reports import fleet
from gemma_forge.reports.fleet import HostRow, SharedFinding
from gemma_forge.run import standing
from gemma_forge.site import site_file, waivers

SHARED_FINDINGS = 10
_COLUMNS = "CAT I   II  III   CORA  Errors  Drift  Expiring  Last scan"


def status(output: Path | None, *, as_json: bool) -> None:
    with printing.failure_as_json(as_json):
        settings = checked_settings()
        given = waivers.read(settings.waivers) if settings.waivers else None
        known = recorded_fleet.hosts(settings.state_dir)
        current = [host for host in known if host.is_current]
        site = site_file.read(settings.site)
        rows = standing.of_each_host(settings.state_dir, current, given, site)
        rows = fleet.most_pressing_first(rows)
        names = [{*row.standing.host_names, row.name} for row in rows]
        for warning in waiver_matching.unmatched_hosts(given or (), names):
            printing.warn(warning)
        if output:
            writing.refuse_the_record(output, settings.state_dir)
            writing.replace(output, fleet.page(rows).encode())
            printing.say(f"Wrote the status of {text.count(len(rows), 'host')} to {output}.")
    if as_json:
        shared = [
            {"stig_id": f.stig_id, "severity": f.severity, "title": f.title, "hosts": len(f.hosts)}
            for f in fleet.shared_findings(rows)
        ]
        told = {"hosts": list(map(_as_json, rows)), "shared_findings": shared}
        print(json.dumps(told, default=to_jsonable_python))
    elif not known:
        printing.say(f"No host is recorded in {settings.state_dir}.")
    elif rows and not output:
        _show(rows)
    if not as_json:
        _name_the_others([host for host in known if not host.is_current])


def retire(name: str) -> None:
    host = recorded_fleet.retire(checked_settings().state_dir, name)
    if host.is_retired:
        printing.say(f"{host.name} is retired already.")
        return
    printing.say(
        f"{host.name} is retired: `status` and the fleet's exports leave it out until it is "
        f"scanned again. Its record stays, under run {host.runs[-1].id}."
    )


def _name_the_others(others: Sequence[FleetHost]) -> None:
    """Mention the hosts that are left out.

    Retired ones are only counted, since a person did that. Those that the record takes for replaced
    are named.
    """
    if replaced := [host.name for host in others if not host.is_retired]:
        printing.say(f"Left out, since a newer machine has their place: {some(replaced, 5)}.")
    if retired := len(others) - len(replaced):
        printing.say(f"Left out: {text.count(retired, 'retired host')}.")


def _as_json(row: HostRow) -> dict[str, object]:
    return {
        "name": row.name,
        "target": row.target,
        "run_id": row.run_id,
        "open": dict(zip(("cat_1", "cat_2", "cat_3"), row.categories, strict=True)),
        "standard": row.tally and row.tally.standard,
        "requirements": row.tally and row.count,
        "cora": row.cora,
        "check_errors": row.check_errors,
        "drifted": row.drifted,
        "added": row.standing.added,
        "is_pressing": row.is_pressing,
        "reasons": row.reasons,
        "units_down": row.standing.units_down or [],
        "pending_reboot": row.standing.pending_reboot,
        "expiring_waivers": row.expiring,
        "last_scan": row.standing.scanned,
        "note": row.note or None,
    }


def _show(rows: Sequence[HostRow]) -> None:
    """Print the rows as plain lines, since a table of rich's takes seconds for a thousand rows."""
    console = Console(highlight=False)
    width = max(len("Host"), *(len(row.name) for row in rows))
    with_runs = not sys.stdout.isatty() or console.width >= width + 91
    head = f"{'Host':<{width}}  {_COLUMNS}{'   Run' if with_runs else ''}"
    lines = [Text(head, "bold"), *(_line(row, width, with_runs=with_runs) for row in rows)]
    if marking := fleet.marking_of(rows):
        lines.insert(0, Text(text.one_line(marking), "bold"))
    console.print(Text("\n").join(lines), soft_wrap=True)
    if shared := fleet.shared_findings(rows)[:SHARED_FINDINGS]:
        console.print("\nOpen on most hosts" if rows[1:] else "\nGravest findings", style="bold")
    for finding in shared:
        printing.hanging(console, _finding(finding, len(rows)), Text(text.printable(finding.title)))


def _line(row: HostRow, width: int, *, with_runs: bool) -> Text:
    scanned = row.standing.scanned
    first, second, third = row.categories if row.is_of_stig else "---"
    cora = f"{row.cora.score}%" if row.cora else "-"
    line = Text.assemble(
        f"{row.name:<{width}}  ",
        (f"{first:>5}", "bold red" if row.categories[0] else ""),
        f"{second:>5}{third:>5}{cora:>7}",
        (f"{len(row.check_errors) or '-':>8}", "bold red" if row.check_errors else "dim"),
        (f"{len(row.drift) or '-':>7}", "bold red" if row.drift else "dim"),
        (f"{len(row.expiring) or '-':>10}  ", "yellow" if row.expiring else "dim"),
        (f"{scanned:%Y-%m-%d}" if scanned else "never     ", "yellow" if row.is_stale else ""),
        (f"  {row.run_id}" if with_runs else "", "dim"),
    )
    for detail in row.reasons:
        line.append(f"\n  {text.printable(detail)}", "dim")
    return line


def _finding(finding: SharedFinding, hosts: int) -> Text:
    number = f"{len(finding.hosts):>{len(str(hosts))}} of {hosts}  " if hosts > 1 else ""
    return Text(text.printable(f"{number}CAT {finding.category:<3}  {finding.stig_id}  "))
