"""Each kind of evidence, as the bytes of its file."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gemma_forge import text
from gemma_forge.errors import UsageError
from gemma_forge.export import assessment, checklist, ckl, cklb, poam
from gemma_forge.export.assessment import Assessment, Say
from gemma_forge.export.checklist import Checklist
from gemma_forge.export.review_notes import ReviewNotes
from gemma_forge.history.state import HostState
from gemma_forge.history.store import arf_path
from gemma_forge.scap import files, manual
from gemma_forge.scap.manual import Manual
from gemma_forge.site.answers import Answer, Status


@dataclass(frozen=True)
class Request:
    state: HostState
    state_dir: Path
    run_id: str | None  # if one was named
    output: Path
    stig: Path | None
    merge: Path | None
    say: Say
    answers: Sequence[Answer] | None = None  # they replace the recorded ones

    def assess(self, stig: Manual | None, earlier: Checklist | None) -> Assessment:
        """The Opens that a person has set in a checklist stand until the next one is merged."""
        found = assessment.assess(self.state, self.say, stig)
        notes = ReviewNotes.read(self.state_dir)
        if self.answers is not None:
            found = replace(found, answers={answer.stig_id: answer for answer in self.answers})
        host = next(iter(self.state.runs))
        if earlier and earlier.reviews:
            notes.open_by_hand[host] = {
                stig_id: text.printable(review.own_comments)
                for stig_id, review in earlier.reviews.items()
                if review.is_set_by_hand and review.status is Status.OPEN
            }
            notes.open_by_hand = {name: ids for name, ids in notes.open_by_hand.items() if ids}
        outdated = notes.outdated(found.answers.values(), stig) if stig else set()
        notes.save(self.state_dir, self.say)
        return replace(found, outdated=outdated, open_by_hand=notes.open_by_hand.get(host, {}))


def arf(request: Request) -> bytes:
    """The named run's, or else the latest one that shows the host as it last was."""
    state, results = request.state, request.state.results()
    if request.run_id:
        run = state.runs[request.run_id]
    else:
        current = (
            r for r in reversed(state.runs.values()) if r.has_arf and r.last_results == results
        )
        run = next(current, assessment.last_scan(state, request.say).run)
    if not run.has_arf:
        raise UsageError(
            f"Run {run.id} has no ARF, which only the scan after a change leaves.",
            "Name a run that changed the host; `gemma-forge runs` lists them.",
        )
    if run.last_results != results:
        request.say(f"Warning: the host has changed since the scan of run {run.id}.")
    path = arf_path(request.state_dir, run.id)
    try:
        return gzip.decompress(path.read_bytes())
    except (OSError, EOFError) as error:
        raise UsageError(
            f"The run's ARF, {path}, is missing or damaged.",
            "Put it back, or run `remediate` again.",
        ) from error


def plan_of_action(request: Request) -> bytes:
    writers = {".xlsx": poam.as_xlsx, ".csv": poam.as_csv}
    if (suffix := request.output.suffix.lower()) not in writers:
        raise UsageError("A POA&M is XLSX or CSV.", "End the output's name in .xlsx or .csv.")
    if request.output.exists():
        raise UsageError(
            f"{request.output} exists, and may hold the owner's entries.",
            "Name another file, or delete it.",
        )
    stig = manual.read(request.stig) if request.stig else None
    found = request.assess(stig, _read_checklist(request.merge) if request.merge else None)
    if stig:
        checklist.check_overlap(stig, found, request.say)
    rows = poam.rows(found, stig)
    request.say(f"{text.count(len(rows), 'open finding')}, by STIG ID.")
    return writers[suffix](rows)


def filled_checklist(request: Request, *, as_json: bool) -> bytes:
    if not request.stig:
        raise UsageError(
            "A checklist is made from DISA's manual STIG.",
            "Get the RHEL 9 STIG's zip from public.cyber.mil, and name it with --stig.",
        )
    stig = manual.read(request.stig)
    earlier = _earlier(request, {requirement.stig_id for requirement in stig.requirements})
    filled = checklist.fill(stig, request.assess(stig, earlier), earlier, request.say)
    statuses = [review.status for review in filled.reviews.values()]
    counts = (f"{statuses.count(s)} {s.replace('_', ' ')}" for s in Status)
    request.say(f"{len(statuses)} requirements: {', '.join(counts)}.")
    return cklb.write(stig, filled) if as_json else ckl.write(stig, filled)


def _earlier(request: Request, stig_ids: set[str]) -> Checklist:
    """The checklist to merge. Nothing that a person wrote may end up in no file."""
    output = request.output
    is_replaced = output.is_file() and output.stat().st_size > 0
    if not (path := request.merge or (output if is_replaced else None)):
        return Checklist()
    if is_replaced and path.resolve() != output.resolve():
        raise UsageError(f"{output} exists, and is not the file to merge.", "Name a new --output.")
    earlier = _read_checklist(path)
    if lost := [
        i for i, review in earlier.reviews.items() if i not in stig_ids and review.holds_work
    ]:
        said = f"{path} has reviews that this STIG has no place for: {text.some(lost, 3)}."
        if is_replaced:
            raise UsageError(said, "Keep that file: name it with --merge, and give a new --output.")
        request.say(f"Warning: {said}")
    request.say(f"Merging the reviews in {path}.")
    return earlier


def _read_checklist(path: Path) -> Checklist:
    cure = "Name a CKL or CKLB file to merge, or an output that does not exist."
    data = next(files.unpacked(path, cure), ("", b""))[1]
    try:
        if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return cklb.read(json.loads(data))
        return ckl.read(files.parse(data, path, cure))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a checklist that can be merged: {error!r}.", cure
        ) from error
