"""Say why a check fails, from the scanner's OVAL results."""

from collections.abc import Iterator

from lxml import etree

_RESULTS = "{http://oval.mitre.org/XMLSchema/oval-results-5}"
_NOISE = {"instance", "behaviors", "filter", "set"}
_ITEM_FIELDS = ("filepath", "name", "unit", "mount_point", "text", "value")


class Explainer:
    def __init__(self, document: etree._Element) -> None:
        self._defined = _by(document, "{*}oval_definitions/*/*", "id")
        self._outcomes = _by(document, f".//{_RESULTS}definition", "definition_id")
        self._tests = _by(document, f".//{_RESULTS}test", "test_id")
        self._items = _by(document, ".//{*}system_data/*", "id")

    def explain(self, definition_id: str) -> str:
        """One line for each test that stands between the rule and a pass."""
        blamed = self._blamed(definition_id)
        return "\n".join(dict.fromkeys(self._describe(t, wanted=wanted) for t, wanted in blamed))

    def blames_live_state_only(self, definition_id: str) -> bool:
        """Do all those tests read the running kernel, and none of them a file on disk?"""
        blamed = self._blamed(definition_id)
        return bool(blamed) and all(self._reads_the_kernel(test_id) for test_id, _ in blamed)

    def _reads_the_kernel(self, test_id: str) -> bool:
        test = self._defined[test_id]
        target = self._defined[next(test.iterfind("{*}object")).get("object_ref", "")]
        path = target.findtext("{*}filepath") or target.findtext("{*}path") or ""
        in_kernel = path.lstrip("^").startswith(("/proc/", "/sys/"))
        return in_kernel or etree.QName(test).localname == "sysctl_test"

    def _blamed(self, definition_id: str) -> list[tuple[str, bool]]:
        outcome = self._outcomes.get(definition_id)
        return [] if outcome is None else list(self._blame(outcome, wanted=True))

    def _blame(self, node: etree._Element, *, wanted: bool) -> Iterator[tuple[str, bool]]:
        if node.get("result") == str(wanted).lower():
            return
        wanted ^= node.get("negate") == "true"
        if test_id := node.get("test_ref"):
            yield test_id, wanted
        elif definition_id := node.get("definition_ref"):
            yield from self._blame(self._outcomes[definition_id], wanted=wanted)
        else:
            branches = list(node)
            if node.get("operator") == "OR" and wanted:
                # One branch is enough, so tell the one nearest to a pass. In a tie the last is the
                # requirement, and the earlier ones are for hosts where it does not apply.
                branches = sorted(branches, key=_holding_tests)[-1:]
            for branch in branches:
                yield from self._blame(branch, wanted=wanted)

    def _describe(self, test_id: str, *, wanted: bool) -> str:
        test, outcome = self._defined[test_id], self._tests[test_id]
        variables = {v.get("variable_id"): v.text for v in outcome.iterfind("{*}tested_variable")}

        def fields(kind: str) -> str:
            parts = (
                self._defined[ref.get(f"{kind}_ref", "")] for ref in test.iterfind(f"{{*}}{kind}")
            )
            return ", ".join(
                f"{name} {field.get('operation', 'is')} {value}".replace("pattern match", "matches")
                for part in parts
                for field in part.iterfind("*")
                if (name := etree.QName(field).localname) not in _NOISE
                and (value := variables.get(field.get("var_ref")) or field.text)
            )

        ids = (item.get("item_id", "") for item in outcome.iterfind("{*}tested_item[@result]"))
        found = [_item(self._items[item_id]) for item_id in list(ids)[:3] if item_id in self._items]
        absent = test.get("check_existence") == "none_exist"
        sentences = [
            f"{'Needs' if wanted else 'Must not hold'}: {test.get('comment', test_id)}.",
            f"{'Forbids' if absent else 'Looks for'}: {where}."
            if (where := fields("object"))
            else "",
            f"Compares: {state}." if (state := fields("state")) else "",
            f"Found: {'; '.join(filter(None, found)) or 'nothing'}.",
        ]
        return " ".join(filter(None, sentences))


def _holding_tests(node: etree._Element) -> int:
    return sum(part.get("result") == "true" for part in node.iter())


def _by(document: etree._Element, path: str, key: str) -> dict[str, etree._Element]:
    return {element.get(key, ""): element for element in document.iterfind(path)}


def _item(item: etree._Element) -> str:
    return " ".join(filter(None, (item.findtext(f"{{*}}{f}", "").strip() for f in _ITEM_FIELDS)))
