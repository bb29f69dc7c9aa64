"""Parse the XML and JSON that users bring, within a limit on memory, and with no entities.

A limit on the size is not enough: the four bytes of `<a/>` take 128 in a tree.
"""

import io
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from gemma_forge.errors import UsageError
from gemma_forge.scap import archives
from gemma_forge.scap.archives import Pieces

LARGEST = 256 << 20  # bytes, once unpacked, of a file that is read piece by piece
LARGEST_WHOLE = 100 << 20  # the same for a file that is held in memory
MOST_MEMORY = 256 << 20  # an ARF with all of SSG's content takes 150 MB
MOST_ELEMENTS = 5_000_000  # including those that are skipped
# The parts of an ARF that say nothing of rules and their results, and grow with the host.
CHECK_DETAILS = ("oval_results", "oval_system_characteristics", "oval_definitions", "ocil")

_LONGEST_PROLOG = 1 << 20
# What libxml2 and Python allocate, at most. An element comes with a text and a tail.
_ELEMENT_BYTES, _ATTRIBUTE_BYTES, _JSON_VALUE_BYTES = 400, 256, 100


class Budget:
    """Counts the memory and the elements that the documents of one file take together."""

    def __init__(self, name: object, cure: str) -> None:
        self._name, self._cure = name, cure
        self._bytes = self._elements = 0

    def spend(self, size: int, elements: int = 0) -> None:
        """Add to the counts, and refuse the file if either is above its limit."""
        self._bytes += size
        self._elements += elements
        if self._bytes > MOST_MEMORY:
            limit = f"{MOST_MEMORY >> 20} MB of memory"
            raise UsageError(f"{self._name} would take more than the limit of {limit}.", self._cure)
        if self._elements > MOST_ELEMENTS:
            limit = f"{MOST_ELEMENTS:,} elements"
            raise UsageError(f"{self._name} holds more than the limit of {limit}.", self._cure)


def documents(
    path: Path, cure: str, without: Collection[str] = ()
) -> Iterator[tuple[str, etree._Element]]:
    """Yield the name and the root of a plain or compressed XML file, or of each in a zip."""
    budget = Budget(path, cure)
    for name, content in archives.contents(path, LARGEST, cure):
        yield name, parse(content, name, cure, without, budget)


def unpacked(path: Path, cure: str) -> Iterator[tuple[str, bytes]]:
    """Yield the file's name and whole content, or those of each XML file in a zip."""
    for name, content in archives.contents(path, LARGEST_WHOLE, cure):
        yield name, archives.joined(content)


def parse(
    content: bytes | Pieces,
    name: object,
    cure: str,
    without: Collection[str] = (),
    budget: Budget | None = None,
) -> etree._Element:
    """Return the document's root. The elements named in `without` are left empty."""
    if isinstance(content, bytes):
        content = archives.pieces(io.BytesIO(content), LARGEST, name, cure)
    tree = _GrowingTree(without, budget or Budget(name, cure))
    try:
        for piece in content:
            tree.feed(piece)
        return tree.close()
    except etree.XMLSyntaxError as error:
        raise UsageError(f"{name} is not well-formed XML: {error.msg}.", cure) from error
    except _PrologError as error:
        raise UsageError(f"{name} {error}.", cure) from None


def parse_json(data: bytes, name: object, cure: str) -> Any:
    """Do as `json.loads` does, unless the values would take too much memory."""
    values = sum(map(data.count, (b"[", b"{", b",", b":")))
    # The text is held twice, and one emoji in it makes each character four bytes wide.
    Budget(name, cure).spend(values * _JSON_VALUE_BYTES + len(data) * 8)
    return json.loads(data)


class _PrologError(Exception):
    """The text before the root element is refused. The message is put after the file's name."""


class _GrowingTree:
    """Builds a tree from pieces, and charges the budget for all that stays in it."""

    def __init__(self, without: Collection[str], budget: Budget) -> None:
        self._without, self._budget = without, budget
        self._parser = etree.XMLPullParser(
            ("start", "end", "start-ns"),
            resolve_entities=False,
            remove_comments=True,
            remove_pis=True,
        )
        self._prolog: int | None = 0  # its size so far; None once the root has begun
        self._skipped: etree._Element | None = None  # the element of `without` that is open

    def feed(self, piece: bytes) -> None:
        skipped_before = self._skipped
        if b"<" not in piece:  # it may lie in one huge tag, which is parsed only at its end
            self._budget.spend(piece.count(b"=") * _ATTRIBUTE_BYTES)
        self._parser.feed(piece)
        self._take_events()
        if self._prolog is not None:
            self._prolog += len(piece)
            if self._prolog > _LONGEST_PROLOG:
                raise _PrologError("has no XML element within the limit of 1 MB")
        if self._skipped is not None:
            _drop_finished_parts(self._skipped)
        if self._skipped is None or self._skipped is not skipped_before:
            # In UTF-8, which the tree holds, a byte of another encoding may become three.
            self._budget.spend(len(piece) if piece.isascii() else 3 * len(piece))

    def close(self) -> etree._Element:
        self._parser.feed(b"")  # without this, the error for an empty file has no message
        return self._parser.close()

    def _take_events(self) -> None:
        size = elements = 0
        event: str
        element: Any
        for event, element in self._parser.read_events():
            if event == "start":
                elements += 1
            if self._skipped is not None:
                if event == "end" and element is self._skipped:
                    del element[:]
                    self._skipped = None
            elif event == "start":
                size += _ELEMENT_BYTES + _ATTRIBUTE_BYTES * len(element.attrib)
                self._begin(element)
            elif event == "start-ns":
                size += _ATTRIBUTE_BYTES
        self._budget.spend(size, elements)

    def _begin(self, element: etree._Element) -> None:
        if self._prolog is not None:
            self._prolog = None
            if element.getroottree().docinfo.internalDTD is not None:
                raise _PrologError("has a DOCTYPE, whose XML entities are never expanded")
        if str(element.tag).rpartition("}")[2] in self._without:
            self._skipped = element


def _drop_finished_parts(element: etree._Element) -> None:
    """Remove all of an open element but the chain of last children, where the parser writes."""
    while len(element):
        del element[:-1]
        element.text = None
        element.attrib.clear()
        element = element[-1]
