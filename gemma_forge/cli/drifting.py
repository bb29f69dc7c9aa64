"""Carry out `drift` and `import`, and print what has got worse."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import failure_as_json, hanging, show_error, warn
from gemma_forge.cli.views import check_error_view
from gemma_forge.cli.views.progress_display import ProgressDisplay
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.messages.offenders import Item
from gemma_forge.protocol.wording import some
from gemma_forge.record import events
from gemma_forge.record.storage import database
from gemma_forge.record.store import RunSoFar
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.run import check_errors
from gemma_forge.run import drift as scanning
from gemma_forge.run.drift import Added, DriftReport, Worse
from gemma_forge.run.scan_import import import_scan
from gemma_forge.settings import check_state_dir
from gemma_forge.site import site_file, waivers

MOST_LINES = 12  # of one file
MOST_ADDED = 100
_ABOUT_ADDED = "Remove what does not belong there. To keep the rest: gemma-forge drift --accept"


def drift(*, as_json: bool, accepts: bool) -> int:
    """Scan the host and print the report. Return the command's exit status."""
    with failure_as_json(as_json), ProgressDisplay() as progress:
        report = asyncio.run(scanning.drift(checked_settings(), progress, accepts=accepts))
    if as_json:
        print(json.dumps(report.model_dump(mode="json")))
    else:
        _show(report)
    if report.worse or report.added:
        return scanning.EXIT_STATUS
    check_errors.raise_if_unreadable(report.check_errors)
    return 0


def import_scans(paths: Sequence[Path], *, delete: bool) -> None:
    """Import each fetched scan. One that fails does not stop the others."""
    settings = checked_settings()
    site, given = site_file.read(settings.site), waivers.read(settings.waivers)
    found = [f for path in paths for f in (sorted(path.glob("*.zip")) if path.is_dir() else [path])]
    if not found:
        raise UsageError(f"{paths[0]} holds no fetched scan.", "Run the playbook scan.yml first.")
    check_state_dir(settings.state_dir)
    database.check(settings.state_dir)
    failed, warned = [], set[str]()

    def warn_once(event: events.Event, _: RunSoFar | None) -> None:
        if isinstance(event, events.Note) and event.warning and event.warning not in warned:
            warned.add(event.warning)
            warn(event.warning)

    for path in found:
        try:
            report = import_scan(path, settings.state_dir, site, given, warn_once)
        except ForgeError as error:
            show_error(error)
            failed.append(path.name)
            continue
        names = [*report.worse, *map(_named, report.added)]
        drifted = f" Drifted: {some(names, 6)}." if names else ""
        print(text.printable(f"{path.stem}: {_findings(report)}.{drifted}"))
        if delete:
            path.unlink()
    if failed:
        raise ForgeError(f"Not imported: {some(failed, 10)}.", "The errors above say why.")


def _findings(report: DriftReport) -> str:
    return text.count(report.findings, "finding") + check_error_view.clause(report.check_errors)


def _show(report: DriftReport) -> None:
    console, host = Console(highlight=False), report.host_name
    findings = _findings(report)
    if not report.since:
        said = f"This first scan of {host} shows {findings}. The next one is compared with it."
    else:
        what = f"{text.count(len(report.worse), 'rule')} got" if report.worse else "Nothing got"
        said = f"{what} worse on {host} since {report.since:%Y-%m-%d %H:%M} UTC. It has {findings}."
        if report.added:
            said = f"Drift on {host}: {text.count(len(report.worse), 'rule')} worse, and "
            said += f"{text.count(len(report.added), 'item')} new, "
            said += f"since {report.since:%Y-%m-%d %H:%M} UTC. It has {findings}."
    _section(console, "Drifted", report.worse)
    _show_added(console, "Drifted: new on the host", report.added)
    _section(console, "Drifted earlier, and not repaired", report.unrepaired)
    _show_added(console, "New earlier, and not accepted", report.added_earlier)
    _section(console, "Newly asked for, and no drift", report.new_requirements)
    check_error_view.show(console, report.check_errors)
    if report.better:
        said += f" These pass now: {some(report.better, 6)}."
    drifted = (report.worse | report.unrepaired).values()
    if any(not (rule.waived or rule.undone or rule.now.is_check_error) for rule in drifted):
        said += " To repair: gemma-forge remediate --drifted"
    console.print()
    if report.requirements:
        console.print(report.requirements.sentence(report.standard), style="bold", soft_wrap=True)
    hanging(console, Text(""), Text(text.printable(said), "bold"))
    if report.added or report.added_earlier:
        hanging(console, Text(""), Text(_ABOUT_ADDED))


def _named(added: Added) -> str:
    return str(Item(added.kind, added.name, added.detail))


def _show_added(console: Console, title: str, added: Sequence[Added]) -> None:
    if added:
        console.print(f"\n{title}", style="bold")
    for one in added[:MOST_ADDED]:
        hanging(console, Text("  "), Text(text.one_line(_named(one))))
    if more := added[MOST_ADDED:]:
        console.print(f"  and {len(more)} more, in --json", style="dim")


def _section(console: Console, title: str, rules: Mapping[str, Worse]) -> None:
    if rules:
        console.print(f"\n{title}", style="bold")
    for rule_id, rule in rules.items():
        about = [*rule.stig_ids, rule.severity, f"{rule.was} -> {rule.now}"]
        if rule.waived or rule.undone:
            about.append("waived" if rule.waived else "its fix was undone")
        named = Text.assemble(
            (f"  {text.printable(rule_id)}  ", "bold"), (text.printable(", ".join(about)), "dim")
        )
        console.print(named, soft_wrap=True)
        if rule.reason:
            hanging(console, Text("    "), Text(text.one_line(rule.reason)))
        for offender in rule.offenders[:MOST_LINES]:
            hanging(console, Text("    "), Text(text.one_line(f"new offender: {offender}")))
        for file in rule.files:
            _show_file(console, file)


def _show_file(console: Console, file: FileDiff) -> None:
    console.print(Text(text.printable(f"    {file.path}{_how_it_changed(file)}")), soft_wrap=True)
    lines = file.lines or ()
    for line in lines[:MOST_LINES]:
        style = "green" if line[0] == "+" else "red"
        console.print(Text(text.printable(f"      {line[0]} {line[1:]}"), style), soft_wrap=True)
    if more := lines[MOST_LINES:]:
        console.print(f"      and {len(more)} more, in --json", style="dim")


def _how_it_changed(file: FileDiff) -> str:
    """Say whether the file is gone, is new, or has another mode or owner."""
    if file.old_access == file.new_access:
        return ""
    if not file.new_access:
        return " is gone"
    if not file.old_access:
        return " is new"
    return f": {file.old_access} -> {file.new_access}"
