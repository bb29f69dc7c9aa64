"""Look up tests, objects, states, variables and collected items in an OVAL results file.

In OVAL, an *object* says what to look at, and the *items* are what the scanner found there. A
*state* says what an item must be like. A *test* joins an object to its states.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lxml import etree

from gemma_forge.scap.content.checks import objects_behind

Element = etree._Element
_RESULTS = "{http://oval.mitre.org/XMLSchema/oval-results-5}"


class Field(NamedTuple):
    """One field of an object or a state, with its comparison and its values."""

    name: str
    operation: str
    values: list[str]

    @property
    def is_pattern(self) -> bool:
        return self.operation == "pattern match"


def kind_of(element: Element) -> str:
    """Return an element's kind: `file` for a file_test, a file_object or a file_item."""
    return etree.QName(element).localname.rpartition("_")[0]


def text_of(item: Element, name: str) -> str:
    """Return the text of one field of an item."""
    return (item.findtext(f"{{*}}{name}") or "").strip()


class OvalResults:
    """An OVAL results file, indexed by id. All text from the host passes through `redact`."""

    def __init__(self, document: Element, redact: Callable[[str], str]) -> None:
        for part in document.iterfind(".//{*}system_data/*/*"):
            part.text = part.text and redact(part.text)
        self.defined = _by(document, "{*}oval_definitions/*/*", "id")
        self.outcomes = _by(document, f".//{_RESULTS}definition", "definition_id")
        self._tests = _by(document, f".//{_RESULTS}test", "test_id")
        self._items = _by(document, ".//{*}system_data/*", "id")
        self._collected = _by(document, ".//{*}collected_objects/*", "id")
        self._redact = redact
        self._values: dict[str, dict[str, None]] = defaultdict(dict)
        for value in document.iter("{*}tested_variable", "{*}variable_value"):
            self._values[value.get("variable_id", "")][value.text or ""] = None

    def objects(self, test: Element) -> list[Element]:
        """List the test's object, and then those that it is a set of or takes a value from."""
        own = (self.defined[ref.get("object_ref", "")] for ref in test.iterfind("{*}object"))
        return [found for one in own for found in objects_behind(one, self.defined)]

    def states(self, test: Element) -> list[Element]:
        return [self.defined[ref.get("state_ref", "")] for ref in test.iterfind("{*}state")]

    def excluded_states(self, target: Element) -> list[Element]:
        """List the states whose items a filter removes from an object."""
        chosen = (f for f in target.iter("{*}filter") if f.get("action", "exclude") == "exclude")
        return [self.defined[(one.text or "").strip()] for one in chosen]

    def fields(self, *parts: Element) -> Iterator[Field]:
        """Yield the fields of these objects or states that have a value."""
        for element in (element for part in parts for element in part.iterfind("*")):
            if values := self._values_of(element):
                name = etree.QName(element).localname
                yield Field(name, element.get("operation", "equals"), values)

    def field(self, part: Element, name: str) -> Field | None:
        return next((field for field in self.fields(part) if field.name == name), None)

    def tested_items(self, test: Element, *, without: str) -> list[Element]:
        """List the items that the test judged, except those whose result is `without`."""
        tested = self._tests[test.get("id", "")].iterfind("{*}tested_item")
        ids = (item.get("item_id", "") for item in tested if item.get("result") != without)
        return [self._items[i] for i in ids if i in self._items and _exists(self._items[i])]

    def collected_items(self, target: Element) -> list[Element]:
        """List the items that the scanner found for an object."""
        found = self._collected.get(target.get("id", ""))
        ids = () if found is None else (r.get("item_ref") for r in found.iterfind("{*}reference"))
        return [self._items[i] for i in ids if i in self._items and _exists(self._items[i])]

    def tests(self) -> Iterator[Element]:
        return (self.defined[test_id] for test_id in self._tests if test_id in self.defined)

    def _values_of(self, element: Element) -> list[str]:
        if not (name := element.get("var_ref")):
            return [element.text] if element.text and element.text.strip() else []
        written = self.defined[name].iterfind("{*}value")
        values = list(self._values.get(name, ())) or [value.text or "" for value in written]
        is_the_hosts = next(objects_behind(self.defined[name], self.defined), None) is not None
        return list(map(self._redact, values)) if is_the_hosts else values


def _exists(item: Element) -> bool:
    return item.get("status", "exists") == "exists"


def _by(document: Element, path: str, key: str) -> dict[str, Element]:
    return {element.get(key, ""): element for element in document.iterfind(path)}
