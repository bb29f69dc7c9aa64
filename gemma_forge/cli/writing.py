"""Write the files that commands make."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from gemma_forge.atomic_write import replace_file
from gemma_forge.errors import UsageError


def refuse_the_record(path: Path, state_dir: Path) -> None:
    """Refuse an output path that would overwrite the record's database."""
    if path.resolve() in (own.resolve() for own in state_dir.glob("runs.sqlite*")):
        raise UsageError(f"{path} is the record itself.", "Name another file.")


@contextlib.contextmanager
def reporting_faults(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an error that names the path and the cure."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written: {error.strerror}.",
            "Name a path in a folder that exists and that you can write.",
        ) from error


def replace(path: Path, data: bytes) -> None:
    """Write a command's output file atomically. A device or a pipe is written to directly."""
    with reporting_faults(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            replace_file(path, data)
