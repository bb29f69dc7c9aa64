"""Work out what a new release of the STIG means for a site's answers, waivers and hosts."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.tally import Count
from gemma_forge.scap.content.manual_diff import Changed, ManualDiff
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.site.answers import Answer, Status
from gemma_forge.site.waivers import NamesByRule, Waiver


class SecondLook(BaseModel, frozen=True):
    """An answer or a waiver whose requirement has changed. The fields are keys of the JSON."""

    name: str  # as its file has it
    stig_id: str
    why: str
    by: str  # its reviewer or approver


class AffectedHost(BaseModel, frozen=True):
    """One host under the two releases, by its last scan. The fields are keys of the JSON."""

    name: str
    before: Count
    after: Count
    added: dict[str, Status]  # by STIG ID
    reworded: dict[str, Status]  # those that apply to it
    dropped: list[str]  # those that were open

    @property
    def is_affected(self) -> bool:
        return bool(self.added or self.reworded or self.dropped)


def on_host(name: str, diff: ManualDiff, before: Assessment, after: Assessment) -> AffectedHost:
    reworded = {one.stig_id: after.status(one.stig_id) for one in diff.reworded}
    return AffectedHost(
        name=name,
        before=before.tally.count,
        after=after.tally.count,
        added={one.stig_id: after.status(one.stig_id) for one in diff.added},
        reworded={i: own for i, own in reworded.items() if own is not Status.NOT_APPLICABLE},
        dropped=[one.stig_id for one in diff.dropped if one.stig_id in before.tally.open],
    )


def of_answers(diff: ManualDiff, answers: Iterable[Answer]) -> list[SecondLook]:
    return _second_looks(diff, {(a.stig_id, a.reviewer): [a.stig_id] for a in answers})


def of_waivers(diff: ManualDiff, waivers: Iterable[Waiver], known: NamesByRule) -> list[SecondLook]:
    """List the waivers of changed requirements. `known` has each rule's requirements."""
    named = {
        (w.name, w.approver): [w.name.upper(), *known.get(short_id(w.name.lower()), ())]
        for w in waivers
    }
    return _second_looks(diff, named)


def _second_looks(
    diff: ManualDiff, entries: Mapping[tuple[str, str], Sequence[str]]
) -> list[SecondLook]:
    """`entries` maps each one's name and author to the names of its requirements."""
    return [
        SecondLook(name=name, stig_id=one.stig_id, why=_why(one), by=author)
        for (name, author), names in entries.items()
        for one in (*diff.dropped, *diff.reworded)
        if not one.names.isdisjoint(names)
    ]


def _why(one: Changed) -> str:
    return f"DISA has changed its {', '.join(one.parts)}" if one.parts else "DISA has dropped it"
