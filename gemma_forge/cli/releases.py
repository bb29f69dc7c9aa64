"""Carry out `stig-diff`, and print what a new release of the STIG changes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.assessment import new_release
from gemma_forge.assessment.new_release import AffectedHost, SecondLook
from gemma_forge.assessment.review_notes import assessed
from gemma_forge.assessment.tally import category_of
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import failure_as_json, hanging, warn
from gemma_forge.protocol.wording import some
from gemma_forge.record import fleet, reading
from gemma_forge.record.enums import Standard
from gemma_forge.scap.content import manual, manual_diff
from gemma_forge.scap.content.manual import Manual
from gemma_forge.scap.content.manual_diff import Changed, ManualDiff
from gemma_forge.settings import Settings
from gemma_forge.site import site_file, waivers
from gemma_forge.site.answers import Status

_MOST_LINES = 6  # of one reworded part


class ReleaseReport(ManualDiff, frozen=True):
    """What `stig-diff --json` prints."""

    answers: list[SecondLook]
    waivers: list[SecondLook]
    hosts: list[AffectedHost]


def stig_diff(old_path: Path, new_path: Path, *, as_json: bool) -> None:
    with failure_as_json(as_json):
        old, new = (manual.read(path, "stig-diff") for path in (old_path, new_path))
        report = _report(old, new, checked_settings())
    if manual_diff.is_later(old, new):
        warn(f"{old_path} is the later release, so this reads backwards. Name the earlier first.")
    if as_json:
        print(json.dumps(report.model_dump(mode="json")))
    else:
        _show(report)


def _report(old: Manual, new: Manual, settings: Settings) -> ReleaseReport:
    """Compare the releases. Today's waivers and site file replace those on record."""
    diff, site = manual_diff.compare(old, new), site_file.read(settings.site)
    answers, given = list(site.answers), waivers.read(settings.waivers)
    known, hosts = dict[str, tuple[str, ...]](), []
    for host in (host for host in fleet.hosts(settings.state_dir) if host.is_current):
        state = reading.with_site(reading.state_after(host.runs), site)
        before = assessed(state, settings.state_dir, old)
        if not (before and before.is_by_its_manual):
            continue
        answers += state.site.answers
        given += () if settings.waivers else state.waiver_file
        known |= state.names_by_rule()
        hosts.append(new_release.on_host(host.name, diff, before, replace(before, manual=new)))
    return ReleaseReport(
        **dict(diff),
        answers=new_release.of_answers(diff, answers),
        waivers=new_release.of_waivers(diff, given, known),
        hosts=[host for host in hosts if host.is_affected],
    )


def _show(report: ReleaseReport) -> None:
    console = Console(highlight=False)
    _line(console, "From  ", report.old)
    _line(console, "To    ", report.new)
    changes = {"Added": report.added, "Dropped": report.dropped, "Reworded": report.reworded}
    for title, listed in changes.items():
        _title(console, title, listed)
        for one in listed:
            _show_requirement(console, one)
    for title, looks in (("Answers", report.answers), ("Waivers", report.waivers)):
        _title(console, f"{title} that need a new look", looks)
        for look in looks:
            of = "" if look.name == look.stig_id else f" ({look.stig_id})"
            _line(console, "  ", f"{look.name}{of}, by {look.by}: {look.why}.")
    _title(console, "Hosts that are affected", report.hosts)
    for host in report.hosts:
        _show_host(console, host)


def _show_requirement(console: Console, one: Changed) -> None:
    head = f"  CAT {category_of(one.severity):<3}  {one.stig_id}  {one.v_number}  "
    _line(console, head, one.title)
    for part, lines in one.parts.items():
        more = [f"and {len(lines) - _MOST_LINES} more, in --json"] if lines[_MOST_LINES:] else []
        for number, line in enumerate([*lines[:_MOST_LINES], *more] or ["only its line breaks"]):
            style = {"+": "green", "-": "red"}.get(line[0], "dim")
            _line(console, f"    {'' if number else part:<12}", line, style)


def _show_host(console: Console, host: AffectedHost) -> None:
    _line(console, "  ", host.name, "bold")
    for when, count in (("Before", host.before), ("After", host.after)):
        _line(console, f"    {when:<8}", count.sentence(Standard.STIG))
    for kind, statuses in (("Added", host.added), ("Reworded", host.reworded)):
        for status in Status:
            if names := [name for name, own in statuses.items() if own is status]:
                _line(console, "    ", f"{kind}, and {status.replace('_', ' ')}: {some(names, 8)}")
    if host.dropped:
        _line(console, "    ", f"Dropped, and was open: {some(host.dropped, 8)}")


def _title(console: Console, title: str, listed: Sequence[object]) -> None:
    console.print(f"\n{title}: {len(listed) or 'none'}", style="bold")


def _line(console: Console, head: str, words: str, style: str = "") -> None:
    hanging(console, Text(text.printable(head)), Text(text.one_line(words), style))
