"""Read the content's values, such as a password's least length, and set them with a tailoring."""

from collections.abc import Mapping
from dataclasses import dataclass

from lxml import etree

from gemma_forge.scap.content.tailoring import Tailoring, is_named
from gemma_forge.scap.scanning.results import parse_xml

_XCCDF = "http://checklists.nist.gov/xccdf/1.2"
_EMPTY = f"""<Tailoring xmlns="{_XCCDF}" id="xccdf_gemma-forge_tailoring_site">
<version time="2026-01-01T00:00:00">1</version>
<Profile id="xccdf_gemma-forge_profile_site"><title>With the site's values</title></Profile>
</Tailoring>"""


@dataclass(frozen=True)
class Value:
    """One value of the content, and what the profile and the user's tailoring make of it."""

    name: str
    full_id: str
    kind: str  # number, string or boolean
    options: Mapping[str, str]  # by selector; the default is under ""
    in_profile: str  # before any tailoring
    tailored: str | None


class Values:
    """The content's values under one profile. `by_name` has each under its name in lower case."""

    def __init__(
        self, collection: etree._Element, profile: str, tailoring: Tailoring | None
    ) -> None:
        self._document = parse_xml(tailoring.data if tailoring else _EMPTY.encode())
        listed = list(self._document.iter("{*}Profile"))
        self._own = next(p for p in listed if not tailoring or p.get("id") == tailoring.profile)
        base = self._own.get("extends") if tailoring else profile
        found = [p for p in collection.iter("{*}Profile") if is_named(p.get("id", ""), base)]
        self.has_profile = bool(found or tailoring)
        if found and not tailoring:
            self._own.set("extends", found[0].get("id", ""))
        self.by_name = {}
        chosen = [_choices(one) for one in (*found[:1], self._own)]
        for element in collection.iterfind("{*}component/{*}Benchmark//{*}Value"):
            full_id = element.get("id", "")
            options = {v.get("selector", ""): v.text or "" for v in element.iterfind("{*}value")}
            picked = [_picked(one.get(full_id), options) for one in chosen]
            in_profile = picked[0] if found and picked[0] is not None else options.get("", "")
            name = full_id.split("_value_", 1)[-1]
            kind = element.get("type", "string")
            self.by_name[name.lower()] = Value(name, full_id, kind, options, in_profile, picked[-1])

    def tailoring_with(self, values: Mapping[str, str]) -> Tailoring:
        """Return a tailoring that also sets these values, unless the user's own sets them."""
        namespace = etree.QName(self._own).namespace
        for name, text in values.items():
            if (value := self.by_name[name]).tailored is None:
                tag = f"{{{namespace}}}set-value"
                etree.SubElement(self._own, tag, idref=value.full_id).text = text
        return Tailoring(etree.tostring(self._document), self._own.get("id", ""), "")


def _choices(profile: etree._Element) -> dict[str, etree._Element]:
    """Return a profile's choice for each value. A `set-value` overrides a `refine-value`."""
    listed = (*profile.iterfind("{*}refine-value[@selector]"), *profile.iterfind("{*}set-value"))
    return {choice.get("idref", ""): choice for choice in listed}


def _picked(choice: etree._Element | None, options: Mapping[str, str]) -> str | None:
    """Return the text that a choice gives its value, or None if there is no choice."""
    if choice is None:
        return None
    return options.get(selector, "") if (selector := choice.get("selector")) else choice.text or ""
