"""What exports remember between them, in `reviews.json` beside the record."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import UsageError
from gemma_forge.scap.content.manual import Manual
from gemma_forge.site.answers import Answer

FORMAT = 1


class ReviewNotes(BaseModel):
    format: int = FORMAT
    texts: dict[str, str] = {}  # by an answer's digest, that of DISA's text when it was first used
    open_by_hand: dict[str, dict[str, str]] = {}  # by host and STIG ID, a checklist's comment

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
        if self == self.read(state_dir):
            return
        try:
            replace_file(state_dir / "reviews.json", self.model_dump_json().encode())
        except OSError as error:
            say(f"Warning: later exports will not know of these reviews: {error.strerror}.")

    def outdated(self, answers: Iterable[Answer], manual: Manual) -> set[str]:
        """The STIG IDs whose text has changed since their answer was first used."""
        texts: Mapping[str, str] = {
            r.stig_id: _digest(r.title, r.check, r.fix) for r in manual.requirements
        }
        known = (answer for answer in answers if answer.stig_id in texts)
        return {
            answer.stig_id
            for answer in known
            if self.texts.setdefault(
                _digest(answer.stig_id, answer.status, str(answer)), texts[answer.stig_id]
            )
            != texts[answer.stig_id]
        }


def _digest(*parts: str) -> str:
    return hashlib.sha256(" ".join(" ".join(parts).split()).encode()).hexdigest()[:16]
