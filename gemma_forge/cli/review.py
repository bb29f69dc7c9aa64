"""Carry out `runs`, `transcript`, `proposals`, `report` and `show`."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gemma_forge import text
from gemma_forge.assessment.review_notes import assessed
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.flags.choices import Form
from gemma_forge.cli.output import failure_as_json, say, warn
from gemma_forge.cli.views import proposal_view, requirement_view, transcript_view
from gemma_forge.errors import UsageError
from gemma_forge.record import reading, waiver_draft
from gemma_forge.record.storage.database import FILE_NAME
from gemma_forge.reports import dossier, report_page, transcript
from gemma_forge.reports.conversation import Filter
from gemma_forge.reports.overview import Overview, duration
from gemma_forge.run import proposals, today
from gemma_forge.scap.content import manual
from gemma_forge.site import waivers

_FORM_BY_SUFFIX = {".md": Form.MARKDOWN, ".markdown": Form.MARKDOWN, ".jsonl": Form.JSONL}
_STATUS_STYLES = {"complete": "green", "failed": "red", "crashed": "red"}
_NARROW = 125  # columns below which a run takes two lines


def runs(*, as_json: bool) -> None:
    state_dir = checked_settings().state_dir
    recorded = (run for host in reading.all_hosts(state_dir) for run in host.runs.values())
    found = sorted(map(Overview.of, recorded), key=lambda run: run.started)
    if as_json:
        print(json.dumps({"runs": [run.model_dump(mode="json") for run in found]}))
    elif not found:
        say(f"No run is recorded in {state_dir}.")
    else:
        console = Console() if sys.stdout.isatty() else Console(width=1000)
        console.print(_table(found, stacked=console.width < _NARROW))


def _table(found: Iterable[Overview], *, stacked: bool) -> Table:
    """Make the table of runs. With `stacked`, each cell holds two values, for a narrow terminal."""

    def cells(*texts: Text) -> Iterable[Text]:
        pairs = zip(texts[::2], texts[1::2], strict=True)
        return [Text("\n").join(pair) for pair in pairs] if stacked else texts

    table = Table(box=None, pad_edge=False, padding=(0, 1, int(stacked), 1))
    names = ("Run", "Status", "Target", "Model", "Findings", "Time", "Tokens in", "Tokens out")
    for name in cells(*map(Text, names)):
        table.add_column(name, overflow="fold", no_wrap=name.plain.startswith(("Run", "Find")))
    for run in found:
        scanned = run.findings_before is not None
        errors = f", {text.count(run.check_errors, 'error')}" if run.check_errors else ""
        lost = f", {run.taken_back_after_reboot} taken back" if run.taken_back_after_reboot else ""
        words = (
            *(run.target, ", ".join(run.models) or run.mode),
            f"{run.findings_before} -> {run.findings_after}{errors}{lost}" if scanned else "-",
            *(duration(run.seconds), f"{run.prompt_tokens:,}", f"{run.completion_tokens:,}"),
        )
        status = Text(run.status, _STATUS_STYLES.get(run.status, "yellow"))
        table.add_row(*cells(Text(run.run_id), status, *(Text(text.printable(w)) for w in words)))
    return table


def show_transcript(
    run_id: str | None, wanted: Filter, form: Form | None, output: Path | None, *, follow: bool
) -> None:
    settings = checked_settings()
    run = reading.find(settings.state_dir, run_id)
    marking = today.sound_site(settings, warn).marking or run.marking()
    form = form or _FORM_BY_SUFFIX.get(output.suffix.lower() if output else "", Form.TEXT)
    lines = _saying_if_none(transcript.lines(run, wanted, follow=follow))
    with _written(output, run.state_dir) as file:
        if form is Form.TEXT:
            transcript_view.show(run, lines, marking, Console(file=file))
            return
        write = transcript.markdown if form is Form.MARKDOWN else transcript.json_lines
        for piece in write(run, lines, marking):
            print(piece, end="", file=file, flush=follow)


def show_request(run_id: str | None, turn: int, output: Path | None) -> None:
    """Print the request that the model got in one turn of a run."""
    run = reading.find(checked_settings().state_dir, run_id)
    _, body = run.request(turn)
    with _written(output, run.state_dir) as file:
        print(json.dumps(body, indent=2), file=file)


def show_proposals(run_id: str | None, *, with_scripts: bool, as_json: bool) -> None:
    with failure_as_json(as_json):
        settings = checked_settings()
        newer = waivers.read(settings.waivers) if settings.waivers else None
        state = reading.state_with_waivers(reading.find(settings.state_dir, run_id), newer, warn)
    waiting = proposals.waiting(state)
    drafts = {
        rule.id: draft
        for rule in state.rules.values()
        if (draft := waiver_draft.for_rule(rule, state.host_name))
    }
    if as_json:
        told = [proposal.model_dump(mode="json") for proposal in waiting]
        print(json.dumps({"proposals": told, "waiver_drafts": drafts}))
        return
    console = Console(highlight=False)
    counted = (
        f"{text.count(len(waiting), 'proposal')} and {text.count(len(drafts), 'drafted waiver')}"
    )
    console.print(Text(text.printable(f"{state.host_name} has {counted}.")))
    for proposal in waiting:
        proposal_view.show(console, proposal, with_script=with_scripts)
    proposal_view.show_waiver_drafts(console, drafts)


def report(run_id: str | None, output: Path, stig: Path | None) -> None:
    settings = checked_settings()
    run, disas = reading.find(settings.state_dir, run_id), manual.read(stig) if stig else None
    state = today.state_of_host(run, settings, warn)
    html = report_page.render(state, run, disas)
    with _written(output, run.state_dir) as file:
        file.write(html)
    say(f"Wrote the report on {state.host_name or run.target}, with run {run.id}, to {output}.")


def show(name: str, run_id: str | None, stig: Path | None, *, as_json: bool) -> None:
    with failure_as_json(as_json):
        settings = checked_settings()
        run, disas = reading.find(settings.state_dir, run_id), manual.read(stig) if stig else None
        state = today.state_of_host(run, settings, warn)
        if not (found := assessed(state, settings.state_dir, disas)):
            raise UsageError(f"{run.target} has no scan on record.", "Run `gemma-forge drift`.")
        dossiers = dossier.named(found, name)
    if as_json:
        print(json.dumps({"shown": [one.model_dump(mode="json") for one in dossiers]}))
        return
    console = Console(highlight=False)
    if state.site.marking:
        console.print(Text(text.one_line(state.site.marking), "bold"))
    for number, one in enumerate(dossiers):
        if number:
            console.print()
        requirement_view.show_dossier(console, one)


def _saying_if_none(
    lines: Iterator[transcript.TranscriptLine],
) -> Iterator[transcript.TranscriptLine]:
    """Pass the lines on, and tell the user if there are none."""
    if first := next(lines, None):
        yield first
        yield from lines
    else:
        say("Nothing in this run matches the filters.")


@contextlib.contextmanager
def _written(output: Path | None, state_dir: Path) -> Iterator[TextIO]:
    """Open the output file, or else give standard output.

    Only its owner can read a new file, since it lists the host's weak points.
    """
    if output is None:
        yield sys.stdout
        return
    if output.resolve() == (state_dir / FILE_NAME).resolve():
        raise UsageError(f"{output} is the record itself.", "Name another file.")
    try:
        with open(output, "w", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            yield file
    except OSError as error:
        raise UsageError(
            f"{output} cannot be written: {error.strerror}.",
            "Name a file in a folder that exists and that you can write.",
        ) from error
