"""Write the files that commands make."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gemma_forge.errors import UsageError


def refuse_the_record(path: Path, state_dir: Path) -> None:
    if path.resolve() in (own.resolve() for own in state_dir.glob("runs.sqlite*")):
        raise UsageError(f"{path} is the record itself.", "Name another file.")


@contextlib.contextmanager
def reporting_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written: {error.strerror}.",
            "Name a path in a folder that exists and that you can write.",
        ) from error


def replace(path: Path, data: bytes) -> None:
    """Whole or not at all. Only its owner can read a new file: it lists the host's weak points."""
    with reporting_faults(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        real = path.resolve()
        with tempfile.TemporaryDirectory(dir=real.parent) as aside:
            (draft := Path(aside, "draft")).write_bytes(data)
            draft.chmod(real.stat().st_mode if real.exists() else 0o600)
            draft.replace(real)
