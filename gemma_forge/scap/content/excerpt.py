"""Copy a few rules out of a datastream, checks untouched, so that oscap loads them quickly.

Loading SSG's whole datastream takes oscap seconds, and checking one rule takes milliseconds.
Full scans never use an excerpt.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from lxml import etree

from gemma_forge.scap.scanning.results import parse_xml

_OVAL_ID = re.compile(rb"oval:[\w.-]+:(?:def|tst|obj|ste|var):\d+")
_NAMED_FILE = re.compile(rb'href="([^"]+)"')
_MARK = re.compile(rb"<\?part ?([^?]*)\?>")
_HREF = "{http://www.w3.org/1999/xlink}href"
# These elements cannot affect a result. `--rule` ignores `requires` and `conflicts` too.
_UNREAD = "description rationale warning reference ident fix fixtext requires conflicts"


class Excerpts:
    """A datastream cut into parts, from which a smaller one can be put together.

    Each part has a key: the id of a rule or an OVAL item, or the name of a script. The parts with
    an empty key are the frame that every excerpt needs.
    """

    def __init__(self, collection: etree._Element) -> None:
        _strip(collection)
        for name, element in list(_optional(collection)):
            element.addprevious(etree.PI("part", name))
            element.addnext(etree.PI("part", ""))
        pieces = [b"", *_MARK.split(etree.tostring(collection))]
        self._parts = list(zip(pieces[::2], pieces[1::2], strict=True))
        self._needs: dict[bytes, set[bytes]] = defaultdict(set)
        for key, part in self._parts:
            self._needs[key].update(_OVAL_ID.findall(part), _NAMED_FILE.findall(part))

    @classmethod
    def of(cls, content: bytes) -> "Excerpts | None":
        """Cut up a datastream, or return None for the other forms of content that oscap reads.

        Those are bzip2, and a benchmark whose checks are in files beside it.
        """
        if content.startswith(b"BZh"):
            return None
        root = parse_xml(content)
        return cls(root) if etree.QName(root).localname == "data-stream-collection" else None

    def holding(self, full_ids: Iterable[str]) -> bytes:
        """Return a datastream with only these rules, and all that their checks refer to."""
        wanted: set[bytes] = set()
        pending = {b"", *(rule_id.encode() for rule_id in full_ids)}
        while pending:
            wanted |= pending
            pending = {need for key in pending for need in self._needs.get(key, ())} - wanted
        return b"".join(part for key, part in self._parts if key in wanted)


def _strip(collection: etree._Element) -> None:
    """Remove everything from the datastream that cannot affect a result."""
    for benchmark in collection.iterfind("{*}component/{*}Benchmark"):
        unread = (f"{{{etree.QName(benchmark).namespace}}}{name}" for name in _UNREAD.split())
        etree.strip_elements(benchmark, *unread)
    for questions in collection.iterfind("{*}component/{*}ocil"):  # for a person to answer
        del questions[:]
    etree.strip_elements(collection, "{*}Signature", etree.ProcessingInstruction)


def _optional(collection: etree._Element) -> Iterator[tuple[str, etree._Element]]:
    """Yield each element that an excerpt may leave out, with its key."""
    rules = {rule.get("id", ""): rule for rule in collection.iter("{*}Rule")}
    yield from rules.items()
    for choice in collection.iterfind("{*}component/{*}Benchmark/{*}Profile/*[@idref]"):
        if (rule_id := choice.get("idref", "")) in rules:
            yield rule_id, choice
    for item in collection.iterfind("{*}component/{*}oval_definitions/*/*[@id]"):
        yield item.get("id", ""), item
    scripts = {f"#{c.get('id')}": c for c in collection.iterfind("{*}extended-component")}
    links = {f"#{link.get('id')}": link for link in collection.iter("{*}component-ref")}
    for entry in collection.iterfind(".//{*}catalog/{*}uri"):
        link = links.get(entry.get("uri", ""))
        if link is not None and (script := scripts.pop(link.get(_HREF, ""), None)) is not None:
            yield from ((entry.get("name", ""), element) for element in (entry, link, script))
