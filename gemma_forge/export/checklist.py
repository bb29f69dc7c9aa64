"""Fill in a checklist, and merge an earlier one into it. `ckl` and `cklb` have the formats."""

from dataclasses import dataclass, field, replace

from gemma_forge.errors import UsageError
from gemma_forge.export import marks
from gemma_forge.export.assessment import Assessment, Say
from gemma_forge.protocol.wording import some
from gemma_forge.scap.content.manual import Manual
from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.site.answers import Status


@dataclass(frozen=True)
class Review:
    """What a checklist says about one requirement."""

    status: Status = Status.NOT_REVIEWED
    details: str = ""
    comments: str = ""
    severity: str = ""  # set if a person has overridden DISA's severity
    severity_reason: str = ""

    @property
    def is_set_by_hand(self) -> bool:
        """Tell whether a person chose the status, and not an earlier export."""
        ours = marks.has_status_line(self.details, self.status)
        return not ours and self.status is not Status.NOT_REVIEWED

    @property
    def own_comments(self) -> str:
        """Return the part of the comments that a person wrote."""
        return marks.theirs(self.comments)

    @property
    def holds_work(self) -> bool:
        """Tell whether a person has entered anything here."""
        written = marks.theirs(self.details) or marks.theirs(self.comments)
        return bool(written or self.severity or self.severity_reason or self.is_set_by_hand)


@dataclass(frozen=True)
class Checklist:
    """A host's checklist, independent of the file format."""

    asset: dict[str, str] = field(default_factory=dict)  # by CKL's names
    reviews: dict[str, Review] = field(default_factory=dict)  # by STIG ID

    @property
    def run_ids(self) -> set[str]:
        """Return the runs whose scans it shows. Every release has named them in the details."""
        details = (review.details for review in self.reviews.values())
        return {run_id for said in details for run_id in marks.run_ids_in(said)}


def fill(manual: Manual, found: Assessment, earlier: Checklist, say: Say) -> Checklist:
    """Give each requirement its review, keeping what people wrote in the earlier checklist."""
    stig_ids = [requirement.stig_id for requirement in manual.requirements]
    check_overlap(manual, found, say)
    reviews = {i: _merged(found, i, earlier.reviews.get(i, Review())) for i in stig_ids}
    by_hand = [i for i in stig_ids if (old := earlier.reviews.get(i)) and old.is_set_by_hand]
    if overruled := [i for i in by_hand if reviews[i].status is not earlier.reviews[i].status]:
        say(f"Warning: the scan overrules the earlier status of {some(overruled, 5)}.")
    for answer in found.answers.values():
        if answer.stig_id not in stig_ids:
            say(f"Warning: this STIG has no {answer.stig_id}, which the site file answers.")
        elif found.status(answer.stig_id) is not answer.status or answer.stig_id in found.outdated:
            why = found.why_not(answer) or "the checklist has it Open"
            say(f"Warning: review the answer for {answer.stig_id}: {why}.")
    asset = {"HOST_NAME": found.host_name} | {k: v for k, v in earlier.asset.items() if v}
    if asset["HOST_NAME"].lower().split(".")[0] != found.host_name.lower().split(".")[0]:
        say(f"Warning: the checklist names {asset['HOST_NAME']}, and the scan {found.host_name}.")
    return Checklist(asset, reviews)


def check_overlap(manual: Manual, found: Assessment, say: Say) -> None:
    """Refuse a manual for another product, and name the findings that this one lacks."""
    stig_ids = {requirement.stig_id for requirement in manual.requirements}
    if stig_ids.isdisjoint(found.by_stig_id):
        raise UsageError(
            f"No rule of the run belongs to the {manual.title}.",
            f"Give --stig the {RHEL9.name} STIG.",
        )
    beyond = [i for i in found.by_stig_id if i not in stig_ids and found.status(i) is Status.OPEN]
    if beyond:
        say(f"These findings are in no requirement of this STIG release: {some(beyond, 5)}.")


def _merged(found: Assessment, stig_id: str, old: Review) -> Review:
    """Combine today's assessment of a requirement with its earlier review."""
    scanned, answered = found.scanned(stig_id), found.answered(stig_id)
    status, lines = answered or scanned, marks.status_lines(scanned, answered)
    details = marks.marked("\n".join([*lines, found.details(stig_id)]))
    their_details = marks.theirs(old.details)
    if old.is_set_by_hand and (status is Status.NOT_REVIEWED or old.status is Status.OPEN):
        status = old.status
    elif old.is_set_by_hand and status is not old.status:
        their_details = marks.joined(
            their_details, f"Before this scan, the status was {old.status}."
        )
    if stig_id in found.open_by_hand and status is not Status.OPEN:  # a person set it elsewhere
        status, old = (
            Status.OPEN,
            replace(old, comments=old.comments or found.open_by_hand[stig_id]),
        )
    comments = old.comments if status is old.status else marks.theirs(old.comments)
    # Without a new comment, an earlier run's description of its change still holds.
    if ours := found.comments(stig_id):
        comments = marks.joined(marks.theirs(old.comments), marks.marked(ours))
    return Review(
        status, marks.joined(their_details, details), comments, old.severity, old.severity_reason
    )
