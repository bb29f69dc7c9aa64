"""How far each worker has come, and the losses it met. No restore rolls /var/log back."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

FOLDER = Path("/var/log/lived-in")
# The entry is overwritten in place with one write, which neither a kill nor a full disk can split.
ENTRY_BYTES = 2048
LOCK_SECONDS = 10


@dataclass
class Entry:
    done: int = 0
    done_at: float = field(default_factory=time.time)  # when that step began
    next_is_begun: bool = False
    error: str = ""


class Ledger:
    def __init__(self, worker: str) -> None:
        self._entry = FOLDER / f"{worker}.ledger"
        self._losses = FOLDER / f"{worker}.losses"

    def create(self, account: str) -> None:
        for path in (self._entry, self._losses):
            path.touch()
            shutil.chown(path, account, account)
        if not self._entry.stat().st_size:
            self.write(Entry())

    @contextmanager
    def locked(self) -> Iterator[Entry]:
        """The worker holds the lock for a step, and the check holds it while it looks."""
        deadline = time.monotonic() + LOCK_SECONDS
        with self._entry.open() as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"{self._entry} stays locked") from None
                    time.sleep(0.02)
            yield Entry(**json.load(file))

    def write(self, entry: Entry) -> None:
        descriptor = os.open(self._entry, os.O_WRONLY)
        try:
            os.write(descriptor, json.dumps(asdict(entry)).ljust(ENTRY_BYTES).encode())
        finally:
            os.close(descriptor)

    def note(self, loss: str) -> None:
        with self._losses.open("a") as file:
            file.write(f"{loss}\n")

    def losses(self) -> list[str]:
        return self._losses.read_text().splitlines()
