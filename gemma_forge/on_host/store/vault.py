"""The vault: the saved contents of files, each in a file that is named by its SHA-256.

Steps and snapshots name a content by that digest, so equal contents are stored once. A parameter
or a field that is called `content` holds the digest, and not the bytes.
"""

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
from gemma_forge.on_host.system.files import FileState

LARGEST_COPY = 2 << 30
LAST_BYTES = 20 << 20  # the free space that no copy may take
# The free space that an optional copy must leave, so that the next checkpoint has room.
ROOMY_BYTES = 500 << 20
_BLOCK_BYTES = 4096  # what the smallest file takes on the disk


def has_room(folder: str, size: int, spare: int) -> bool:
    """Tell whether a copy of this size is allowed, and leaves `spare` bytes free in the folder."""
    return size <= LARGEST_COPY and size + spare <= shutil.disk_usage(folder).free


class Vault:
    """Saves and reads contents.

    It also counts the contents that the running fix has added, so that the journal can delete those
    that turn out not to be needed.
    """

    def __init__(self, folder: str) -> None:
        self.new_bytes = 0  # the size of the contents added since `reset_count`
        self._folder = folder
        self._new: dict[str, int] = {}  # by digest: the size of each of them

    def path(self, content: str) -> str:
        return f"{self._folder}/{content}"

    def has(self, content: str) -> bool:
        return os.path.isfile(self.path(content))

    def save(
        self, path: str, state: FileState, *, needed: bool = True, flush: bool = True
    ) -> FileState:
        """Copy a file into the vault, and return its state with the digest filled in.

        If the copy has no room, this raises OSError when it is `needed`, and else only takes the
        digest.
        """
        if not state.is_file:
            return state
        os.makedirs(self._folder, 0o700, exist_ok=True)
        fits = has_room(self._folder, state.size, LAST_BYTES if needed else ROOMY_BYTES)
        if needed and state.size > LARGEST_COPY:
            raise OSError(errno.EFBIG, "it is too large to keep a copy")
        if self.has(content := files.digest(path)) or not (fits or needed):
            return state._replace(content=content)
        if not fits:
            raise OSError(errno.ENOSPC, f"{self._folder} has no room for a copy")
        with files.reading(path) as source:
            return state._replace(content=self._add(source, flush=flush))

    def add_text(self, text: bytes) -> str:
        """Save a text that is in no file, such as a merge's result, and return its digest."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return self._add(io.BytesIO(text), flush=False)

    def text(self, content: str) -> bytes | None:
        """Return a saved content, or None if it is missing, binary or too large to merge."""
        return files.text(os.path.realpath(self.path(content)))

    def reset_count(self) -> None:
        """Begin a new count of added contents. `remove_new` never deletes the earlier ones."""
        self._new, self.new_bytes = {}, 0

    def remove_new(self, *, but: Container[str]) -> set[str]:
        """Delete the contents added since `reset_count`, except `but`. Return their digests."""
        going = {content for content in self._new if content not in but}
        for content in going:
            self.new_bytes -= self._new.pop(content)
            with contextlib.suppress(OSError):  # the end of the run prunes the vault too
                os.unlink(self.path(content))
        return going

    def _add(self, source: BinaryIO, *, flush: bool) -> str:
        """Copy a stream into the vault, and return its digest.

        The digest is taken while copying, because the file may have changed since it was first
        read.
        """
        incoming = self.path("incoming")
        try:
            with open(incoming, "wb") as copy:
                content = files.copy(source, copy)
                if flush:
                    os.fdatasync(copy.fileno())
                size = max(copy.tell(), _BLOCK_BYTES)
            is_new = not self.has(content)
            if is_new or flush:  # a copy that is safe on the disk gives way only to another
                os.rename(incoming, self.path(content))
            if is_new:
                self._new[content] = size
                self.new_bytes += size
        finally:
            store_dir.remove(incoming)
        return content
