"""Remember people's reviews from one export to the next, in `reviews.json` beside the record."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import UsageError
from gemma_forge.scap.content.manual import Manual
from gemma_forge.site.answers import Answer

FORMAT = 1


class ReviewNotes(BaseModel):
    """The content of `reviews.json`."""

    format: int = FORMAT
    # For each answer's digest, the digest that DISA's text had when the answer was first used.
    texts: dict[str, str] = {}
    # For each host and STIG ID that a person has set to Open in a checklist, their comment.
    open_by_hand: dict[str, dict[str, str]] = {}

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

    def remember_open_by_hand(self, host: str, comments: Mapping[str, str]) -> None:
        """Replace the host's requirements that a person has set to Open, given by STIG ID."""
        if comments:
            self.open_by_hand[host] = dict(comments)
        else:
            self.open_by_hand.pop(host, None)

    def remember_texts(self, answers: Iterable[Answer], manual: Manual) -> None:
        """Note DISA's present text for each answer that is used for the first time."""
        for _, answer_digest, text_digest in _digests(answers, manual):
            self.texts.setdefault(answer_digest, text_digest)

    def outdated(self, answers: Iterable[Answer], manual: Manual) -> set[str]:
        """Return the STIG IDs whose text has changed since their answer was first used."""
        return {
            stig_id
            for stig_id, answer_digest, text_digest in _digests(answers, manual)
            if self.texts.get(answer_digest, text_digest) != text_digest
        }


def _digests(answers: Iterable[Answer], manual: Manual) -> Iterator[tuple[str, str, str]]:
    """Yield each answer's STIG ID, its digest and that of DISA's text, if the manual has it."""
    requirements = {one.stig_id: one for one in manual.requirements}
    for answer in answers:
        if required := requirements.get(answer.stig_id):
            answer_digest = _digest(answer.stig_id, answer.status, str(answer))
            yield (
                answer.stig_id,
                answer_digest,
                _digest(required.title, required.check, required.fix),
            )


def _digest(*parts: str) -> str:
    return hashlib.sha256(" ".join(" ".join(parts).split()).encode()).hexdigest()[:16]
