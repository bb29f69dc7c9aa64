"""Read and write the site's own fixes, which are a folder of files named `<rule id>.sh`."""

from dataclasses import dataclass
from pathlib import Path

from gemma_forge.errors import UsageError
from gemma_forge.scap.scanning.results import short_id
from gemma_forge.settings import ENCODING

LARGEST_FIX = 256 << 10
UNREVIEWED = "# A model wrote this. Until a reviewer deletes this line, it keeps a model's limits."


@dataclass(frozen=True)
class OwnFix:
    path: Path
    script: str

    @property
    def is_unreviewed(self) -> bool:
        """Tell whether a model wrote it, and no reviewer has yet removed the line that says so."""
        return UNREVIEWED in self.script


def read(folder: Path, place: str) -> dict[str, OwnFix]:
    """Return the folder's fixes by rule id. `place` is the line of the site file that names it."""
    try:
        paths = sorted(
            p for p in folder.iterdir() if p.suffix.lower() == ".sh" and p.name[0] != "."
        )
    except OSError as error:
        raise UsageError(
            f"{place}: the folder {folder} cannot be read: {error.strerror}.",
            "Make it, or take `fixes` out. Its path is relative to the site file.",
        ) from error
    found: dict[str, OwnFix] = {}
    for path in paths:
        rule_id = short_id(path.stem.lower())
        if other := found.get(rule_id):
            raise UsageError(f"{path} and {other.path} are for one rule.", "Keep one of them.")
        found[rule_id] = OwnFix(path, _script(path))
    return found


def _script(path: Path) -> str:
    cure = "Save it as UTF-8 text of at most 256 KB, which this user can read."
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FIX:
            raise UsageError(f"{path} is too large, or is not a file.", cure)
        return path.read_text(ENCODING)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read as a script.", cure) from error


def save(folder: Path, rule_id: str, script: str, run_id: str) -> Path:
    """Write a model's script into the folder, marked as unreviewed. No file is overwritten."""
    path = folder / f"{rule_id}.sh"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(f"{UNREVIEWED}\n# It was kept in run {run_id}.\n{script.rstrip()}\n")
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written: {error.strerror}.", "No fix is overwritten; move it away."
        ) from error
    return path
