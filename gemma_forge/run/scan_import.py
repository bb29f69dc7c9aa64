"""`import`: bring a scan that the Ansible playbook has fetched into the record."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from lxml import etree
from pydantic import AwareDatetime, TypeAdapter

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.protocol import codec, fetched_scan
from gemma_forge.protocol.fetched_scan import ScanFacts
from gemma_forge.record import reading
from gemma_forge.record.enums import Mode
from gemma_forge.record.events import HostIdentified, OptionsGiven
from gemma_forge.record.store import EventListener
from gemma_forge.remediation.scan_record import Seen
from gemma_forge.remote.redaction import redacted
from gemma_forge.run import connection, drift
from gemma_forge.run.drift import DriftReport
from gemma_forge.run.session import CommandAccess, Session
from gemma_forge.run.survey.first_scan import ScanInputs, ScannedRules
from gemma_forge.scap import archives, files
from gemma_forge.scap.content import rules
from gemma_forge.scap.content.benchmark import Benchmark, Inspection
from gemma_forge.scap.content.checks import Checks
from gemma_forge.scap.scanning import scans
from gemma_forge.scap.scanning.results import read_results, results_in, short_id
from gemma_forge.scap.scanning.scans import FirstScan, FullScan
from gemma_forge.site import manual_steps
from gemma_forge.site.site_file import Site
from gemma_forge.site.waivers import Waiver

_OLDER = "# the command of an older release"
_CURE = "Name the files that the playbook scan.yml has fetched, or run it again."


def import_scan(
    path: Path, state_dir: Path, site: Site, waivers: Sequence[Waiver], watch: EventListener
) -> DriftReport:
    """Record one fetched scan as a run. The caller has checked the record for damage already."""
    members = _members(path)
    about = _about(members[fetched_scan.ABOUT], path)
    found = _findings(members, about, path, site, waivers)
    _refuse_older(about, state_dir, path)
    given = OptionsGiven(mode=Mode.IMPORT, target=text.printable(about.target))
    session = Session(state_dir, given, CommandAccess.SCAN, watch, is_checked=True)
    record = session.record
    with drift.recorded_scan(session) as report:
        record.identify(_host(about))
        with drift.comparing(record, report):
            found.record(record, _seen(about), found.waivers_on(record), about.kept, about.boot)
    return report


def _members(path: Path) -> dict[str, bytes]:
    """Read the files of the scan's zip, within the limit on their size."""
    needed = (fetched_scan.ABOUT, fetched_scan.RESULTS, fetched_scan.ARF, fetched_scan.FIXES)
    with archives.reporting_damage(path, _CURE), path.open("rb") as file:
        archive = archives.open_zip(file)
        listed = [
            m for m in archive.infolist() if m.filename in (*needed, fetched_scan.BENCHMARK_ARF)
        ]
        archives.check_size(sum(m.file_size for m in listed), files.LARGEST_WHOLE, path, _CURE)
        members = {m.filename: archives.read_member(archive, m) for m in listed}
    if missing := [name for name in needed if name not in members]:
        raise UsageError(f"{path} is no fetched scan: it lacks {missing[0]}.", _CURE)
    return members


def _about(data: bytes, path: Path) -> ScanFacts:
    try:
        told = files.parse_json(data, path, _CURE)
        if told["format"] > fetched_scan.FORMAT:
            raise UsageError(f"{path} is from a later release.", "Upgrade gemma-forge.")
        about = codec.from_json(ScanFacts, told)
        _time_of(about)  # so that a wrong time is reported here
        return about
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} has a damaged {fetched_scan.ABOUT}.", _CURE) from error


def _time_of(about: ScanFacts) -> datetime:
    """Return when the scan was made, or raise `ValueError`."""
    return TypeAdapter(AwareDatetime).validate_python(about.time)


def _findings(
    members: Mapping[str, bytes],
    about: ScanFacts,
    path: Path,
    site: Site,
    waivers: Sequence[Waiver],
) -> ScannedRules:
    budget = files.Budget(path, _CURE)

    def parsed(name: str, *without: str) -> etree._Element:
        return files.parse(members[name], f"{name} in {path}", _CURE, without, budget)

    def stream_in(arf: etree._Element) -> etree._Element:
        """Return the content that the scan was made with, which its ARF holds."""
        if (stream := next(arf.iter("{*}data-stream-collection"), None)) is None:
            raise UsageError(f"{path} has an ARF without its content.", _CURE)
        return stream

    benchmark = inspection = None
    if disas := members.get(fetched_scan.BENCHMARK_ARF):
        benchmark = Benchmark.of(stream_in(arf := parsed(fetched_scan.BENCHMARK_ARF)))
        found = {
            r: one for test in arf.iter("{*}TestResult") for r, one in results_in(test).items()
        }
        if not scans.applies(found):
            raise UsageError(
                f"DISA's benchmark rejects the system of {about.target}.",
                "Export the role from a host with the same system.",
            )
        name = benchmark.name
        inspection = Inspection(benchmark.under_our_ids(found), name, about.skips_platform, disas)
    document = parsed(fetched_scan.RESULTS)
    scans.refuse_other_platform(results := read_results(document), about.content)
    written = rules.read_fixes(members[fetched_scan.FIXES].decode(errors="replace"))
    fixes = {short_id(full_id): fix for full_id, fix in written.items()}
    causes = {short_id(full_id): redacted(one) for full_id, one in about.error_causes.items()}
    whole = FullScan(results, members[fetched_scan.ARF], inspection, error_causes=causes)
    checks = Checks(stream_in(parsed(fetched_scan.ARF, "Benchmark", "ocil", "reports")))
    scan = FirstScan.of(document, whole, fixes, checks, about.identity.host_name)
    tailoring = base64.b64decode(about.tailoring) or None
    setup = ScanInputs(
        about.content, about.profile, tailoring, about.tailored, site.digest, benchmark
    )
    return ScannedRules(scan, setup, site, waivers)


def _host(about: ScanFacts) -> HostIdentified:
    identity = replace(about.identity, boot=about.boot)
    return connection.identified(identity, about.kept, _time_of(about))


def _refuse_older(about: ScanFacts, state_dir: Path, path: Path) -> None:
    """Refuse a scan that is older than what the record already knows of its host."""
    state = reading.state_of_machine(state_dir, text.printable(about.target), _host(about))
    worked = (run.latest for run in state.runs.values() if run.changes or run.is_undo)
    known = max([*worked, *([state.last_scan.time] if state.last_scan else [])], default=None)
    if known and _time_of(about) <= known:
        raise UsageError(
            f"{path} is from {_time_of(about):%Y-%m-%d %H:%M} UTC, and the record already knows "
            f"{about.target} as of {known:%Y-%m-%d %H:%M}.",
            "Delete the file.",
        )


def _told(words: str) -> str:
    return text.printable(text.redact(words))


def _seen(about: ScanFacts) -> Seen:
    read = {r: redacted(one) for r, one in about.enforcement.items()}
    lines = {path: redacted(one) for path, one in about.files.items()}
    offenders = {r: tuple(map(redacted, listed)) for r, listed in about.offenders.items()}
    inventory = None if about.inventory is None else tuple(map(redacted, about.inventory))
    reviews = {
        stig_id: manual_steps.as_evidence(about.review_commands.get(stig_id, _OLDER), _told(output))
        for stig_id, output in about.reviews.items()
    }
    return Seen(read, lines, reviews, offenders, inventory, _time_of(about))
