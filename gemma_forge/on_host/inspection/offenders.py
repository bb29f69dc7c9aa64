"""List a rule's offenders from the scanner's OVAL results: the items that make its tests fail."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gemma_forge.on_host.system import accounts, files
from gemma_forge.protocol.messages.offenders import Offender

_ACCOUNT_FILES = (accounts.PASSWD, accounts.SHADOW)
_SOMETHING_ELSE = Offender()


def by_rule(written: Mapping[str, bytes]) -> dict[str, tuple[Offender, ...]]:
    """Read the files of one scan. A rule is left out unless an OVAL check passed or failed it."""
    homes, found = _homes(), {}
    checks = {
        name: _OvalResults(_parsed(data), homes)
        for name, data in written.items()
        if name.endswith(".result.xml")
    }
    for rule in _parsed(written["results.xml"]).iterfind("{*}TestResult/{*}rule-result"):
        check = rule.find("{*}check/{*}check-content-ref")
        if check is None or rule.findtext("{*}result") not in ("pass", "fail"):
            continue
        if results := checks.get(f"{check.get('href')}.result.xml"):
            offenders = sorted(results.of_definition(check.get("name", ""), wanted=True), key=str)
            found[rule.get("idref", "").partition("_rule_")[2]] = tuple(offenders)
    return found


def _parsed(data: bytes) -> Element:
    """Parse the scanner's XML, into which it copies file names that need not be UTF-8."""
    return ElementTree.fromstring(data.decode(errors="replace").encode())


def _homes() -> dict[str, str]:
    """Map each home folder that its own account owns to that account. Others are shared."""
    found: dict[str, str] = {}
    for user in accounts.users().values():
        home = os.path.realpath(user.home)
        if home != "/" and os.path.isdir(home) and os.stat(home).st_uid == user.uid:
            found.setdefault(home, user.name)
    return found


class _OvalResults:
    """One file of OVAL results."""

    def __init__(self, root: Element, homes: Mapping[str, str]) -> None:
        system = "{*}results/{*}system"
        definitions = root.iterfind(f"{system}/{{*}}definitions/*")
        self._definitions = {one.get("definition_id"): one for one in definitions}
        self._tests = {one.get("test_id"): one for one in root.iterfind(f"{system}/{{*}}tests/*")}
        self._items = {one.get("id"): one for one in root.iterfind(".//{*}system_data/*")}
        self._homes = homes

    def of_definition(self, definition_id: str, *, wanted: bool) -> set[Offender]:
        return self._of(self._definitions[definition_id].findall("{*}criteria")[0], wanted=wanted)

    def _of(self, node: Element, *, wanted: bool) -> set[Offender]:
        """Return what keeps a node of a check's criteria from having the `wanted` result."""
        if node.get("result") in (str(wanted).lower(), "not applicable"):
            return set()
        wanted = wanted != (node.get("negate") == "true")
        if test_id := node.get("test_ref"):
            return set(self._of_test(self._tests[test_id], wanted=wanted)) or {_SOMETHING_ELSE}
        if definition_id := node.get("definition_ref"):
            return self.of_definition(definition_id, wanted=wanted) or {_SOMETHING_ELSE}
        children = (child for child in node if child.get("result") != "not applicable")
        parts = [self._of(child, wanted=wanted) for child in children]
        if (node.get("operator", "AND") == "AND") == wanted:  # every part must change
            return set().union(*parts) or {_SOMETHING_ELSE}
        nearest = min(parts, key=lambda part: (_SOMETHING_ELSE in part, len(part)))
        return nearest or {_SOMETHING_ELSE}

    def _of_test(self, test: Element, *, wanted: bool) -> Iterator[Offender]:
        forbids_items = test.get("check_existence") == "none_exist"
        harmless = str(wanted != (test.get("check") == "none satisfy")).lower()
        for tested in test.iterfind("{*}tested_item"):
            item = self._items.get(tested.get("item_id"))
            if item is None or item.get("status") == "does not exist":
                continue
            if forbids_items or tested.get("result") != harmless:
                yield from self._of_item(item, is_forbidden=forbids_items)

    def _of_item(self, item: Element, *, is_forbidden: bool) -> Iterator[Offender]:
        folder, name = item.findtext("{*}path", ""), item.findtext("{*}filename", "")
        if not folder:
            yield Offender(account=item.findtext("{*}username", ""))
            return
        path = os.path.join(os.path.realpath(folder), name).rstrip("/")
        if item.find("{*}text") is None or not path.startswith((*_ACCOUNT_FILES, "/etc/sudoers")):
            yield Offender(self._owner_of_home(path), path)
            return
        for line in _all_matches(item, path) if is_forbidden else [item.findtext("{*}text", "")]:
            if path not in _ACCOUNT_FILES:
                yield Offender(re.sub(r"^Defaults:", "", (*line.split(), "")[0]), path)
            elif line.partition(":")[0].strip() in accounts.users():
                yield Offender(account=line.partition(":")[0].strip())
            else:  # the match begins within a line, and may be part of a password's hash
                yield Offender(path=path)

    def _owner_of_home(self, path: str) -> str:
        while path != "/" and path not in self._homes:
            path = os.path.dirname(path) or "/"
        return self._homes.get(path, "")


def _all_matches(item: Element, path: str) -> list[str]:
    """Search the file again for a forbidden pattern, since a check may stop at the first match."""
    try:
        pattern = re.compile(item.findtext("{*}pattern", ""), re.MULTILINE)
    except re.error:  # the scanner's dialect is a little larger
        return [""]
    return [found[0] for found in pattern.finditer(files.text_of(path))] or [""]
