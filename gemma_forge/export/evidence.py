"""Produce one host's evidence: its checklist, its rows of a POA&M, or its scanner's file."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from gemma_forge import text
from gemma_forge.assessment.assessment import Assessment, Say
from gemma_forge.assessment.review_notes import ReviewNotes
from gemma_forge.assessment.reviews import SetByHand
from gemma_forge.errors import UsageError
from gemma_forge.export import checklist, ckl, cklb, scanner_files
from gemma_forge.export.checklist import Checklist
from gemma_forge.export.poam.plan_of_action import Poam
from gemma_forge.export.scanner_files import Arf, MissingFileError, ScannerFiles
from gemma_forge.protocol.wording import some
from gemma_forge.record import fleet
from gemma_forge.record.enums import Standard
from gemma_forge.record.state import HostState, LastScan
from gemma_forge.record.verdicts import Verdict
from gemma_forge.scap import files
from gemma_forge.scap.content.manual import Manual
from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.site.answers import Status


@dataclass(frozen=True)
class ExportRequest:
    """One host to export, with the files and options that the user has named."""

    state: HostState
    state_dir: Path
    run_id: str | None  # if one was named
    output: Path
    stig: Manual | None
    merge: Path | None
    say: Say

    @functools.cached_property
    def scans(self) -> ScannerFiles:
        last_scan(self.state, lambda _: None)
        return scanner_files.of_host(self.state, self.state_dir)

    def check(self) -> list[Arf]:
        """Return the scanner's parsed files, or raise if the record disagrees with them."""
        return scanner_files.checked(self.state, self.scans)

    @functools.cached_property
    def _by_scans(self) -> Assessment:
        """Assess the host, and check each status against the scanner's files."""
        found = _assess(self.state, self.say, self.stig)
        try:
            arfs = self.check()
        except MissingFileError as error:
            self.say(f"Warning: the record was not checked against the scanner's file. {error}")
            return replace(found, remark="No ARF of that scan is on record.")
        numbers = scanner_files.numbers_in_manual(self.stig) if self.stig else {}
        named = {name for arf in arfs for names in arf.names.values() for name in names}
        stig_ids = sorted(numbers or (name for name in named if not name.startswith("SV-")))
        statuses = {stig_id: found.scanned(stig_id) for stig_id in stig_ids}
        scanner_files.refuse(
            self.scans.run, [*scanner_files.contradictions(statuses, numbers, arfs)]
        )
        return found

    def assess(self, earlier: Checklist | None) -> Assessment:
        """Assess the host with people's reviews, and save those for later exports.

        A status that a person has chosen in the `earlier` checklist stands in every output, until
        another checklist is merged.
        """
        found, answers = self._by_scans, self.state.site.answers
        notes, host = ReviewNotes.read(self.state_dir), next(iter(self.state.runs))
        if earlier and earlier.reviews:
            chosen = {
                stig_id: SetByHand(review.status, text.printable(review.own_comments))
                for stig_id, review in earlier.reviews.items()
                if review.is_set_by_hand and _stands(review.status, found.verdicts.get(stig_id))
            }
            notes.remember_by_hand(host, chosen)
        if self.stig:
            notes.compare_texts(answers, self.stig)
        notes.save(self.state_dir, self.say)
        return replace(found, reviews=notes.reviews_of(host, answers))


def _stands(chosen: Status, verdict: Verdict | None) -> bool:
    """Tell whether a person's status counts: it is Open, or nothing else decides."""
    return chosen is Status.OPEN or bool(verdict and verdict.status is Status.NOT_REVIEWED)


def last_scan(state: HostState, say: Say) -> LastScan:
    """Return the host's last full scan, or raise if a fix was made after it."""
    changer = state.unscanned
    if not state.last_scan or (changer and not changer.is_undo):
        run = changer or next(reversed(state.runs.values()))
        raise UsageError(
            f"Run {run.id} is {run.status}, and did not end with a full scan.",
            "Let it end, or go on with `remediate --resume`.",
        )
    if changer:
        say(
            f"Warning: the host was not scanned after the undo {changer.id}. The rules whose fixes "
            "it undid count as open."
        )
    return state.last_scan


def refuse_other_standard(state: HostState) -> None:
    if state.standard is not Standard.STIG:
        raise UsageError(
            f"This format lists DISA's requirements, and {state.host_name} was last scanned with a "
            f"{state.standard} profile, which checks others.",
            "Use `report` or `--format arf`. Or unset FORGE_PROFILE, and run `gemma-forge drift`.",
        )


def _assess(state: HostState, say: Say, manual: Manual | None) -> Assessment:
    """Assess the host by DISA's STIG. Raise if the record cannot support that."""
    scan = last_scan(state, say)
    refuse_other_standard(state)
    known = (state.rules[rule_id].facts for rule_id in state.known_rules)
    if not any(facts.stig_ids or facts.rule_numbers for facts in known):
        raise UsageError(
            f"Run {scan.run.id} has no STIG IDs on record.",
            "Run `remediate` again, with content that has them. On a hardened host that is a scan.",
        )
    if (last := state.last_inspection) and last.failed_alone and last.beside is not scan:
        say(
            f"Warning: DISA's benchmark last ran on {last.beside.time:%Y-%m-%d}, and what only it "
            "failed then stays Open. Set FORGE_BENCHMARK, and run `gemma-forge drift`."
        )
    if errors := state.check_errors():
        say(
            f"Warning: the scanner could not check {text.count(len(errors), 'rule')}, and any of "
            f"them may be a finding: {some(list(errors), 3)}."
        )
    return Assessment(state, scan, manual)


def arf(request: ExportRequest) -> bytes:
    """Return the named run's ARF, or else the latest one that shows the host's last known state."""
    state = request.state
    if not request.run_id:
        last_scan(state, request.say)
        request.check()
        return request.scans.unpacked(request.scans.content)
    run = state.runs[request.run_id]
    if not run.has_arf:
        raise UsageError(
            f"Run {run.id} has no ARF, which only the scan after a change leaves.",
            "Name a run that changed the host; `gemma-forge runs` lists them.",
        )
    if run.last_results != state.results():
        request.say(f"Warning: the host has changed since the scan of run {run.id}.")
    elif not state.unscanned:
        request.check()
    scans = ScannerFiles.read(run, request.state_dir, with_benchmark=False)
    return scans.unpacked(scans.content)


def add_to_poam(poam: Poam, host: str, request: ExportRequest) -> None:
    found = request.assess(_read_checklist(request.merge) if request.merge else None)
    checklist.check_overlap(found, request.say)
    poam.add(host, found)
    _say_count(found, request.say)


def required_manual(stig: Manual | None) -> Manual:
    """Return DISA's manual, or raise if the user has named none."""
    if not stig:
        raise UsageError(
            "A checklist is made from DISA's manual STIG.",
            f"Get the {RHEL9.name} STIG's zip from public.cyber.mil, and name it with --stig.",
        )
    return stig


def filled_checklist(
    request: ExportRequest, *, merges_output: bool = True
) -> tuple[Checklist, Assessment]:
    """Fill in the host's checklist. With `merges_output`, an existing output is merged."""
    stig = required_manual(request.stig)
    stig_ids = {requirement.stig_id for requirement in stig.requirements}
    earlier = _earlier(request, stig_ids, merges_output=merges_output)
    found = request.assess(earlier)
    filled = checklist.fill(stig, found, earlier, request.say)
    _say_count(found, request.say)
    return filled, found


def _say_count(found: Assessment, say: Say) -> None:
    in_error = len(found.in_error())
    unchecked = f" The scanner could not check {in_error} of them." if in_error else ""
    say(f"{found.tally}, of {len(found.verdicts)}.{unchecked}")
    if found.manual and replace(found, manual=None).tally.count != found.tally.count:
        say("Without --stig the count differs: this manual is not the release that is built in.")


def _earlier(request: ExportRequest, stig_ids: set[str], *, merges_output: bool) -> Checklist:
    """Read the checklist to merge. Refuse an export that would overwrite a person's work."""
    output = request.output
    is_replaced = merges_output and output.is_file() and output.stat().st_size > 0
    if not (path := request.merge or (output if is_replaced else None)):
        return Checklist()
    if is_replaced and path.resolve() != output.resolve():
        raise UsageError(f"{output} exists, and is not the file to merge.", "Name a new --output.")
    earlier = _read_checklist(path)
    if namesake := _namesake_of(request, earlier):
        said = f"{path} is the checklist of {namesake}, another machine with this host's name."
        if is_replaced or not merges_output:
            raise UsageError(said, "Use this host's own checklist, or name a new file.")
        request.say(f"Warning: {said}")
    if lost := [
        i for i, review in earlier.reviews.items() if i not in stig_ids and review.holds_work
    ]:
        said = f"{path} has reviews that this STIG has no place for: {some(lost, 3)}."
        if is_replaced:
            raise UsageError(said, "Keep that file: name it with --merge, and give a new --output.")
        request.say(f"Warning: {said}")
    request.say(f"Merging the reviews in {path}.")
    return earlier


def _namesake_of(request: ExportRequest, earlier: Checklist) -> str | None:
    """Name the other host in service, such as a clone, whose checklist has this host's name."""
    foreign = earlier.run_ids - request.state.runs.keys()
    if not foreign or earlier.asset.get("HOST_NAME") != request.state.host_name:
        return None
    hosts = (host for host in fleet.hosts(request.state_dir) if host.is_current)
    return next((host.name for host in hosts if any(run.id in foreign for run in host.runs)), None)


def _read_checklist(path: Path) -> Checklist:
    cure = "Name a CKL or CKLB file to merge, or an output that does not exist."
    data = next(files.unpacked(path, cure), ("", b""))[1]
    try:
        if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return cklb.read(files.parse_json(data, path, cure))
        return ckl.read(files.parse(data, path, cure))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a checklist that can be merged: {error!r}.", cure
        ) from error
