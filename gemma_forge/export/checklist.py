"""Fill in a checklist, and merge an earlier one into it. `ckl` and `cklb` have the formats."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.assessment import comments, marks
from gemma_forge.assessment.assessment import Assessment, Say
from gemma_forge.errors import UsageError
from gemma_forge.protocol.messages.session import Asset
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
    check_overlap(found, say)
    reviews = {i: _merged(found, i, earlier.reviews.get(i, Review())) for i in stig_ids}
    by_hand = [i for i in stig_ids if (old := earlier.reviews.get(i)) and old.is_set_by_hand]
    if overruled := [i for i in by_hand if reviews[i].status is not earlier.reviews[i].status]:
        say(f"Warning: the scan overrules the earlier status of {some(overruled, 5)}.")
    for answer in found.reviews.answers.values():
        if not (verdict := found.verdicts.get(answer.stig_id)):
            say(f"Warning: this STIG has no {answer.stig_id}, which the site file answers.")
            continue
        is_outdated = answer.stig_id in found.reviews.outdated
        if found.status(answer.stig_id) is not answer.status or is_outdated:
            why = found.reviews.why_not(answer, verdict) or "the checklist has it Open"
            say(f"Warning: review the answer for {answer.stig_id}: {why}.")
    asset = _asset(found, earlier.asset)
    if asset["HOST_NAME"].lower().split(".")[0] != found.host_name.lower().split(".")[0]:
        say(f"Warning: the checklist names {asset['HOST_NAME']}, and the scan {found.host_name}.")
    return Checklist(asset, reviews)


def _asset(found: Assessment, earlier: Mapping[str, str]) -> dict[str, str]:
    """Describe the host. What a person has entered stays, and what we once wrote is renewed."""
    state = found.state
    once_ours = {pair for asset in state.assets for pair in _fields_of(asset).items()}
    theirs = {name: v for name, v in earlier.items() if v and (name, v) not in once_ours}
    asset = {"HOST_NAME": found.host_name, **_fields_of(state.asset), **theirs}
    if state.site.marking:
        asset["MARKING"] = state.site.marking
    ours = marks.marked("\n".join(filter(None, (state.site.marking, f"{found.tally}."))))
    asset["TARGET_COMMENT"] = marks.joined(marks.theirs(theirs.get("TARGET_COMMENT", "")), ours)
    return asset


def _fields_of(asset: Asset) -> dict[str, str]:
    return {
        "HOST_FQDN": text.printable(asset.full_name),
        "HOST_IP": ", ".join(asset.addresses),
        "HOST_MAC": ", ".join(asset.hardware_addresses).upper(),
    }


def check_overlap(found: Assessment, say: Say) -> None:
    """Refuse a manual for another product, and name the findings that this one lacks."""
    if found.manual and not found.is_by_its_manual:
        raise UsageError(
            f"No rule of the run belongs to the {found.manual.title}.",
            f"Give --stig the STIG of the host's system, which on Rocky Linux is {RHEL9.name}'s.",
        )
    if beyond := found.findings_elsewhere():
        say(f"These findings are in no requirement of this STIG release: {some(beyond, 5)}.")


def _merged(found: Assessment, stig_id: str, old: Review) -> Review:
    """Combine today's assessment of a requirement with its earlier review."""
    verdict, status = found.verdicts[stig_id], found.status(stig_id)
    lines = marks.status_lines(verdict.status, found.reviews.answered(stig_id, verdict))
    details = marks.marked("\n".join([*lines, comments.details(found, stig_id)]))
    their_details = marks.theirs(old.details)
    if old.is_set_by_hand and status is not old.status:
        before = f"Before this scan, the status was {old.status}."
        their_details = marks.joined(their_details, before)
    chosen = found.reviews.by_hand.get(stig_id)
    if chosen and chosen.status is status and not old.comments:  # it was set in another file
        old = replace(old, comments=chosen.comment)
    said = old.comments if status is old.status else marks.theirs(old.comments)
    # Without a new comment, an earlier run's description of its change still holds.
    if ours := comments.comments(found, stig_id):
        said = marks.joined(marks.theirs(old.comments), marks.marked(ours))
    return Review(
        status, marks.joined(their_details, details), said, old.severity, old.severity_reason
    )
