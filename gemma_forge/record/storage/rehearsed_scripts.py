"""Keep the models' scripts that `rehearse` has put into saved plans, beside the record.

`--plan` runs only scripts that it finds outside the plan's own file, so that editing the file
cannot bring a new script to the host.
"""

from pathlib import Path

from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import ForgeError
from gemma_forge.protocol.fix import Fix, FixSource, digest_of

FOLDER = "rehearsed-scripts"


def save(state_dir: Path, fix: Fix) -> None:
    """Store a script that has passed on a twin, for each of its rules."""
    try:
        for folder in (state_dir, state_dir / FOLDER):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        for rule_id in fix.rule_ids:
            replace_file(_path(state_dir, rule_id, fix.digest), fix.script.encode())
    except OSError as error:
        raise ForgeError(
            f"The plan's scripts cannot be stored in {state_dir / FOLDER}: {error.strerror}.",
            "Check that FORGE_STATE_DIR can be written, and has free space.",
        ) from error


def find(state_dir: Path, rule_id: str, digest: str) -> Fix | None:
    """Return the rule's stored script with this digest, if it is there and unchanged."""
    try:
        script = _path(state_dir, rule_id, digest).read_bytes().decode()
    except (OSError, UnicodeError):
        return None
    return Fix((rule_id,), script, FixSource.PROVED) if digest_of(script) == digest else None


def _path(state_dir: Path, rule_id: str, digest: str) -> Path:
    """Name the file by a digest, since a rule's id comes from the content and may hold anything."""
    return state_dir / FOLDER / f"{digest_of(f'{rule_id} {digest}')}.sh"
