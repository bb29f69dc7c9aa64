"""Read the texts in a GGUF file's header. The `gguf` package takes half a minute for Gemma 4's."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

from gemma_forge.errors import UsageError
from gemma_forge.models.template import Template

LARGEST_HEADER = 128 << 20  # Gemma 4's, with its vocabulary, has 16 MB
MOST_KEYS = 10_000
MOST_STRINGS = 2_000_000  # in all arrays; Gemma 4 has 780,000
LONGEST_TEXT = 4 << 20
_STRING, _ARRAY = 8, 9
_WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Header:
    architecture: str
    template: Template | None


def read(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise UsageError(f"{path} is not a GGUF file.", "Name a model file in that format.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                texts = _Reader(data).texts()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    except (struct.error, OverflowError, ValueError) as error:
        fault = str(error) if isinstance(error, ValueError) else "is truncated"
        raise UsageError(f"The header of {path} {fault}.", "Download the file again.") from error
    template = texts.get("tokenizer.chat_template")
    return Header(texts.get("general.architecture", ""), Template(template) if template else None)


class _Reader:
    """Reads the header's values in order, and skips all that are not single texts."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = 4
        self._strings = 0

    def texts(self) -> dict[str, str]:
        version, _, keys = self._numbers("<IQQ")
        if version not in (2, 3):
            raise ValueError(f"has version {version}, and only 2 and 3 are known")
        _limit(keys, MOST_KEYS, "keys")
        found = {}
        for _ in range(keys):
            key, (kind,) = self._text(), self._numbers("<I")
            if kind == _STRING:
                found[key] = self._text()
            else:
                self._skip(*(self._numbers("<IQ") if kind == _ARRAY else (kind, 1)))
        return found

    def _numbers(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self._data, self._at)
        self._move(struct.calcsize(layout))
        return values

    def _text(self) -> str:
        (length,) = self._numbers("<Q")
        _limit(length, LONGEST_TEXT, "bytes in one text")
        self._move(length)
        return self._data[self._at - length : self._at].decode(errors="replace")

    def _skip(self, kind: int, count: int) -> None:
        if kind in _WIDTHS:
            self._move(count * _WIDTHS[kind])
            return
        if kind != _STRING:
            raise ValueError(f"has a value of the unknown type {kind}")
        self._strings += count
        _limit(self._strings, MOST_STRINGS, "strings")
        at, data, length_at = self._at, self._data, _LENGTH.unpack_from
        for _ in range(count):
            at += 8 + length_at(data, at)[0]
        self._move(at - self._at)

    def _move(self, distance: int) -> None:
        self._at += distance
        _limit(self._at, LARGEST_HEADER, "bytes")
        if self._at > len(self._data):
            raise ValueError("is truncated")


def _limit(found: int, most: int, what: str) -> None:
    if found > most:
        raise ValueError(f"is oversized: it claims {found:,} {what}, and the limit is {most:,}")
