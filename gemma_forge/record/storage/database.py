"""Open the record's SQLite file: to read it, which changes nothing on disk, or to write it."""

import contextlib
import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from gemma_forge import text
from gemma_forge.errors import UsageError

FORMAT = 2
FILE_NAME = "runs.sqlite"
BUSY_SECONDS = 30
# These errors are about permissions, locks or the disk. Any other means that the file is damaged.
_NO_DAMAGE = (
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_FULL),
)
_DOUBTFUL_JSON = (
    "SELECT json FROM (SELECT data AS json FROM events UNION ALL SELECT data FROM changes "
    "UNION ALL SELECT summary FROM runs WHERE summary IS NOT NULL) "
    "WHERE NOT (json_valid(json) AND json GLOB '{*')"
)


@dataclass(frozen=True)
class _Files:
    """What is on disk of the record. That decides how it can be read."""

    size: int = 0
    modified: int = 0
    has_log: bool = False  # runs.sqlite-wal, with the newest writes
    has_index: bool = False  # runs.sqlite-shm, the log's index


class DamagedRecordError(UsageError):
    """The record's file, or one of its rows, cannot be understood."""

    def __init__(self, fault: object, state_dir: Path = Path("$FORGE_STATE_DIR")) -> None:
        said = text.shorten(" ".join(str(fault).split()), 60)
        super().__init__(
            f"The record {state_dir / FILE_NAME} is damaged: {said}.",
            f"Do not delete it. Move {FILE_NAME}* to another folder, and the next run starts a "
            "new record; `undo` works without the old one. docs/internals/record.md shows how "
            "to save what is still readable.",
        )


@contextlib.contextmanager
def reporting_damage(state_dir: Path) -> Iterator[None]:
    """Turn errors from reading the file or decoding its rows into DamagedRecordError."""
    try:
        yield
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NO_DAMAGE:
            raise
        raise DamagedRecordError(error, state_dir) from error


def parse(state_dir: Path, cell: str) -> dict[str, Any]:
    """Decode a cell that holds a JSON object.

    This uses Python's parser, since pydantic's refuses the lone surrogates that stand for the bytes
    of a file name that is not UTF-8.
    """
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(found := json.loads(cell), dict):
            return found
    raise DamagedRecordError("a row does not hold a JSON object", state_dir)


def query(state_dir: Path, statement: str, *values: object) -> list[Any]:
    """Run a SELECT, without creating a file or taking a write lock.

    A record that does not exist has no rows.
    """
    path = state_dir / FILE_NAME
    try:
        with reporting_damage(state_dir):
            while True:
                # A run that starts or ends meanwhile changes how the file must be opened.
                before = _look_at(path)
                try:
                    rows = _read(path, before, statement, values)
                except (OSError, sqlite3.Error):
                    if _look_at(path) == before:
                        raise
                else:
                    if _look_at(path) == before:
                        return rows
    except (OSError, sqlite3.Error) as error:
        raise UsageError(
            f"The record {path} cannot be read: {getattr(error, 'strerror', error)}.",
            f"Check FORGE_STATE_DIR, and that this user may read that folder and {FILE_NAME}*.",
        ) from error


def _look_at(path: Path) -> _Files:
    log, index = (Path(f"{path.resolve()}-{suffix}") for suffix in ("wal", "shm"))
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        has_log = log.exists() and log.stat().st_size > 0
        return _Files(status.st_size, status.st_mtime_ns, has_log, index.exists())
    return _Files()


def _read(path: Path, files: _Files, statement: str, values: Sequence[object]) -> list[Any]:
    """Open the file in the one way that suits its state, and run the statement.

    No single way opens every record without writing to its folder. With `mode=ro` alone, SQLite
    creates the log and its index, and fails in a read-only folder. `immutable` would miss the
    writes that are still in the log, and `readonly_shm` fails unless the index exists. A copy
    always works, but would cost the whole file for each query.
    """
    if not files.size:
        if files.has_log:  # SQLite would delete the log, and with it the last writes
            raise DamagedRecordError("the file is empty", path.parent)
        return []
    if not files.has_log:
        return _select(path, "immutable=1", statement, values)
    if files.has_index:  # a run is going on, or has crashed
        try:
            return _select(path, "readonly_shm=1", statement, values)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_READONLY:
                raise
            # A run that is just starting has yet to build the index.
    with tempfile.TemporaryDirectory() as aside:  # here SQLite may build the index
        for suffix in ("", "-wal"):
            shutil.copyfile(f"{path.resolve()}{suffix}", Path(aside, FILE_NAME + suffix))
        return _select(Path(aside, FILE_NAME), "", statement, values)


def _select(path: Path, option: str, statement: str, values: Sequence[object]) -> list[Any]:
    uri = f"{path.resolve().as_uri()}?mode=ro&{option}"
    with contextlib.closing(sqlite3.connect(uri, timeout=BUSY_SECONDS, uri=True)) as database:
        has_tables = database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if (found := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise UsageError(
                f"The record {FILE_NAME} has format {found}, from a newer release.",
                "Upgrade gemma-forge, or set FORGE_STATE_DIR to another folder.",
            )
        return database.execute(statement, values).fetchall() if has_tables else []


def check(state_dir: Path) -> None:
    """Read the whole record, and raise DamagedRecordError if any of it is damaged."""
    for (verdict,) in query(state_dir, "PRAGMA quick_check(1)"):
        if verdict != "ok":
            raise DamagedRecordError(verdict.splitlines()[-1], state_dir)
    for (cell,) in query(state_dir, _DOUBTFUL_JSON):
        parse(state_dir, cell)  # unlike SQLite, Python accepts a NaN that a model has sent


def open_for_writing(state_dir: Path) -> sqlite3.Connection:
    """Open the record, and create its folder, file and tables if they are missing."""
    path = state_dir / FILE_NAME
    try:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
        database.execute("PRAGMA journal_mode = WAL")
        # The script takes the write lock, so it runs only for a new file.
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            database.executescript((resources.files(__package__) / "schema.sql").read_text())
    except (OSError, sqlite3.Error) as error:
        raise UsageError(
            f"The record {path} cannot be opened: {error}.",
            "Set FORGE_STATE_DIR to a folder that this user can write.",
        ) from error
    return database
