"""Read and write the text of a workbook's cell, keeping the fonts of its parts."""

import itertools
import re
from typing import NamedTuple

from lxml import etree

_KEEP_SPACES = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}
# A workbook spells a character that XML cannot hold as _x000D_, and so must escape that spelling.
_ESCAPED = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class TextRun(NamedTuple):
    """A stretch of a cell's text that has one font."""

    words: str
    font: bytes = b""  # its XML; empty for the cell's own font


CellText = tuple[TextRun, ...]


def tag_beside(element: etree._Element, name: str) -> str:
    """Return the tag of that name in the element's namespace, which differs in strict XLSX."""
    return etree.QName(etree.QName(element).namespace, name).text


def read(string: etree._Element) -> CellText:
    """Read a shared or an inline string."""
    runs = []
    for holder in (string, *string.iterfind("{*}r")):
        font = holder.find("{*}rPr")
        if words := _ESCAPED.sub(lambda m: chr(int(m[1], 16)), holder.findtext("{*}t", "")):
            runs.append(
                TextRun(words, b"" if font is None else etree.tostring(font, with_tail=False))
            )
    return tuple(runs)


def plain(text: CellText) -> str:
    return "".join(run.words for run in text)


def with_fonts_of(old: CellText, words: str) -> CellText:
    """Give each line that the words share with the old text the font it had there."""
    if not any(run.font for run in old):
        return (TextRun(words),)
    fonts, position = [b""] * len(words), 0
    for run in old:
        for line in run.words.splitlines():
            start = words.find(line, position)
            if start < 0:  # what the owner wrote below our part has moved above it
                start = words.find(line)
            if start >= 0:
                position = start + len(line)
                fonts[start:position] = [run.font] * len(line)
    stretches = itertools.groupby(zip(words, fonts, strict=True), key=lambda pair: pair[1])
    return tuple(TextRun("".join(char for char, _ in pairs), font) for font, pairs in stretches)


def write(cell: etree._Element, text: CellText) -> None:
    """Put the text into an empty cell, as an inline string, which is never a formula."""
    cell.set("t", "inlineStr")
    string = etree.SubElement(cell, tag_beside(cell, "is"))
    for run in text:
        holder = string
        if len(text) > 1 or run.font:
            holder = etree.SubElement(string, tag_beside(cell, "r"))
        if run.font:
            holder.append(etree.fromstring(run.font))
        escaped = _TO_ESCAPE.sub(lambda m: f"_x{ord(m[0]):04X}_", run.words)
        etree.SubElement(holder, tag_beside(cell, "t"), _KEEP_SPACES).text = escaped
