"""Contents of files, by digest."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
from collections.abc import Container
from typing import BinaryIO

from gemma_forge.on_host.store import store_dir
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry

LARGEST_COPY = 2 << 30
LAST_BYTES = 20 << 20  # of the disk, which no copy may take
# A copy that only may be of use must leave room for the next checkpoint.
ROOMY_BYTES = 500 << 20
_BLOCK_BYTES = 4096  # what the smallest file takes on the disk


def has_room(folder: str, size: int, spare: int) -> bool:
    return size <= LARGEST_COPY and size + spare <= shutil.disk_usage(folder).free


class Vault:
    def __init__(self, folder: str) -> None:
        self.new_bytes = 0  # of the contents that have come since `count_anew`
        self._folder = folder
        self._new: dict[str, int] = {}  # their sizes

    def path(self, content: str) -> str:
        return f"{self._folder}/{content}"

    def has(self, content: str) -> bool:
        return os.path.isfile(self.path(content))

    def save(self, path: str, entry: Entry, *, needed: bool = True, flush: bool = True) -> Entry:
        """Returns the entry with its digest. Raises if a `needed` copy has no room."""
        if not entry.is_file:
            return entry
        os.makedirs(self._folder, 0o700, exist_ok=True)
        fits = has_room(self._folder, entry.size, LAST_BYTES if needed else ROOMY_BYTES)
        if needed and entry.size > LARGEST_COPY:
            raise OSError(errno.EFBIG, "it is too large to keep a copy")
        if self.has(content := files.digest(path)) or not (fits or needed):
            return entry._replace(content=content)
        if not fits:
            raise OSError(errno.ENOSPC, f"{self._folder} has no room for a copy")
        with files.reading(path) as source:
            return entry._replace(content=self._add(source, flush=flush))

    def add_text(self, text: bytes) -> str:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return self._add(io.BytesIO(text), flush=False)

    def text(self, content: str) -> bytes | None:
        return files.text(os.path.realpath(self.path(content)))

    def count_anew(self) -> None:
        """Put all that the vault holds now out of the reach of `remove_new`."""
        self._new, self.new_bytes = {}, 0

    def remove_new(self, *, but: Container[str]) -> set[str]:
        """Delete the contents that have come since `count_anew`, and return their digests."""
        going = {content for content in self._new if content not in but}
        for content in going:
            self.new_bytes -= self._new.pop(content)
            with contextlib.suppress(OSError):  # the end of the run prunes the vault too
                os.unlink(self.path(content))
        return going

    def _add(self, source: BinaryIO, *, flush: bool) -> str:
        """Named by what was copied, since the file may have changed after it was first read."""
        incoming = self.path("incoming")
        try:
            with open(incoming, "wb") as copy:
                content = files.copy(source, copy)
                if flush:
                    os.fdatasync(copy.fileno())
                size = max(copy.tell(), _BLOCK_BYTES)
            is_new = not self.has(content)
            os.rename(incoming, self.path(content))
            if is_new:
                self._new[content] = size
                self.new_bytes += size
        finally:
            store_dir.remove(incoming)
        return content
