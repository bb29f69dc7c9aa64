"""Remember people's reviews from one export to the next, in `reviews.json` beside the record."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gemma_forge.assessment.assessment import Assessment
from gemma_forge.assessment.reviews import Reviews, SetByHand
from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import UsageError
from gemma_forge.record.state import HostState
from gemma_forge.scap.content.manual import Manual
from gemma_forge.site.answers import Answer, Status

FORMAT = 1


class ReviewNotes(BaseModel):
    """The content of `reviews.json`."""

    format: int = FORMAT
    # For each answer's digest, the digest that DISA's text had when the answer was first used.
    texts: dict[str, str] = {}
    # For each host and STIG ID that a person has set to Open in a checklist, their comment.
    open_by_hand: dict[str, dict[str, str]] = {}
    closed_by_hand: dict[str, dict[str, SetByHand]] = {}  # the same for other statuses
    outdated: set[str] = set()  # the digests of the answers whose text has changed since

    @classmethod
    def read(cls, state_dir: Path) -> "ReviewNotes":
        path = state_dir / "reviews.json"
        try:
            notes = cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except (OSError, ValidationError) as error:
            raise UsageError(
                f"{path} cannot be read.", "Move it away, and review the answers."
            ) from error
        if notes.format > FORMAT:
            raise UsageError(f"{path} is from a later release.", "Upgrade gemma-forge.")
        return notes

    def save(self, state_dir: Path, say: Callable[[str], None]) -> None:
        """Write the notes if they have changed. A failure is only a warning."""
        if self == self.read(state_dir):
            return
        try:
            replace_file(state_dir / "reviews.json", self.model_dump_json().encode())
        except OSError as error:
            say(f"Warning: later exports will not know of these reviews: {error.strerror}.")

    def reviews_of(self, host: str, answers: Iterable[Answer]) -> Reviews:
        """Return what people have decided about a host, which is named by its first run."""
        by_stig_id = {answer.stig_id: answer for answer in answers}
        opened = {i: SetByHand(Status.OPEN, c) for i, c in self.open_by_hand.get(host, {}).items()}
        return Reviews(
            by_stig_id,
            {i for i, answer in by_stig_id.items() if _digest_of(answer) in self.outdated},
            {**self.closed_by_hand.get(host, {}), **opened},
        )

    def remember_by_hand(self, host: str, chosen: Mapping[str, SetByHand]) -> None:
        """Replace the statuses that a person has chosen for a host, given by STIG ID."""
        opened = {i: one.comment for i, one in chosen.items() if one.status is Status.OPEN}
        closed = {i: one for i, one in chosen.items() if i not in opened}
        self.open_by_hand = {
            h: own for h, own in (self.open_by_hand | {host: opened}).items() if own
        }
        self.closed_by_hand = {
            h: own for h, own in (self.closed_by_hand | {host: closed}).items() if own
        }

    def compare_texts(self, answers: Iterable[Answer], manual: Manual) -> None:
        """Note which answers DISA's text has outdated. An answer's first export fixes its text."""
        for answer in answers:
            for required in manual.checked_by([answer.stig_id], ()):
                own, now = _digest_of(answer), _digest(required.title, required.check, required.fix)
                if self.texts.setdefault(own, now) == now:
                    self.outdated.discard(own)
                else:
                    self.outdated.add(own)


def assessed(state: HostState, state_dir: Path, manual: Manual | None = None) -> Assessment | None:
    """Assess a host with its recorded answers and the notes. None if it has never been scanned."""
    if not state.last_scan:
        return None
    reviews = ReviewNotes.read(state_dir).reviews_of(next(iter(state.runs)), state.site.answers)
    return Assessment(state, state.last_scan, manual, reviews)


def _digest_of(answer: Answer) -> str:
    return _digest(answer.stig_id, answer.status, str(answer))


def _digest(*parts: str) -> str:
    return hashlib.sha256(" ".join(" ".join(parts).split()).encode()).hexdigest()[:16]
