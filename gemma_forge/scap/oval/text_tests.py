"""Explain a failing test of a file's text in plain words, with a line that it would accept."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gemma_forge.protocol.privacy import SECRET_PATH
from gemma_forge.protocol.rule_spec import is_within
from gemma_forge.scap.content.rules import Rule, paths_in
from gemma_forge.scap.oval.conditions import Condition, Offender, Subject
from gemma_forge.scap.oval.patterns import ANY, Pattern
from gemma_forge.scap.oval.results_file import Element, Field, OvalResults, kind_of, text_of

NEW_FILE = "stig"  # the name of a drop-in that the check leaves open
_SPELLS_A_VALUE = (
    "equals",
    "case insensitive equals",
    "less than or equal",
    "greater than or equal",
)
_LONGEST_SAMPLE = 300
# No line is proposed for these files, since it would be a made-up account.
_ACCOUNT_FILES = ("/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow")
_IDENTITY = re.compile(r"/etc/[\w-]*release")  # editing these would only deceive the scanner
# Placeholders in the content's examples, which must not reach a host.
_MADE_UP = re.compile(r"[\w.-]*example\.(com|org|net)|\b(?!127\.)\d+(\.\d+){3}\b|\.{3}")


@dataclass(frozen=True)
class TextTest:
    """One failing OVAL test that matches a pattern against the text of files."""

    results: OvalResults
    test: Element
    rule: Rule
    targets: Sequence[Element]  # its objects that read text

    def condition(self, *, must_exist: bool, items: Sequence[Element]) -> Condition:
        """Say what the test needs. `items` are the matches that make it fail."""
        if kind_of(self.test) == "variable":
            items = [i for target in self.targets for i in self.results.collected_items(target)]
        offenders = tuple(dict.fromkeys(line for item in items for line in self._lines_of(item)))
        path = text_of(items[0], "filepath") if items else self._path()
        effort = self._effort(path)
        is_live = path.startswith(("/proc/", "/sys/"))
        if not must_exist:
            words = self._forbidden_words(offenders)
            need = f"no such line may stay ({self.test.get('comment', 'it is forbidden')})"
            need = f"no line may hold `{words}`" if words else need
            subject = Subject.FORBIDDEN_LINE
            return Condition(subject, need, path, words, offenders, effort + 1, is_live)
        if self._comparisons() and not re.search(
            r"\w", re.sub(r"\\\w", "", "".join(self._sources()))
        ):
            need = f"the whole text of {path} must be one that the rule gives"
            return Condition(Subject.OTHER, need, path, "", offenders, effort, is_live)
        line = "" if path in _ACCOUNT_FILES else _MADE_UP.sub(ANY, self._line())
        name = re.search(r"\w[\w.-]*", line.lower())
        if name and name[0] not in self.rule.description.lower():
            effort += 2.5  # the rule's description does not mention this setting
        if offenders:
            need = f"the line must read: {line}" if line else f"the line {self._pattern_in_words()}"
            return Condition(Subject.WRONG_LINE, need, path, line, offenders, effort, is_live)
        need = (
            f"{path} lacks the line: {line}"
            if line
            else f"{path} lacks a line that {self._pattern_in_words()}"
        )
        if not line or ANY in line:
            effort += 0.5
        return Condition(Subject.MISSING_LINE, need, path, line, (), effort, is_live)

    def _forbidden_words(self, offenders: Sequence[Offender]) -> str:
        """Return the words that the pattern forbids, if every offending line has them."""
        samples = (
            p.sample().removesuffix(ANY).strip()
            for source in self._sources()
            if (p := Pattern.of(source))
        )
        return next((one for one in samples if all(one in line.text for line in offenders)), "")

    def _effort(self, path: str) -> float:
        """Rate how unlikely this file is to be the place for the fix.

        The best is a file that the rule's description names. One outside /etc and /boot probably
        belongs to a package.
        """
        named = paths_in(self.rule.description)
        if _IDENTITY.fullmatch(path):
            return 100
        if path in named or posixpath.dirname(path) in named:
            return 1 if path in named and path.count("/") > 2 else 1.1
        return 1.5 if path.startswith(("/etc/", "/boot/", "/proc/", "/sys/")) else 5

    def _lines_of(self, item: Element) -> Iterator[Offender]:
        """Yield the offending lines of one match, without secrets.

        A pattern may also match the lines around the one that offends. Those are left out.
        """
        path, lines = text_of(item, "filepath"), text_of(item, "text").splitlines()
        if SECRET_PATH.search(path):
            shown = [line.partition(":")[0] for line in lines] if path == "/etc/shadow" else []
            yield from (Offender(f"the account {name}", path) for name in shown)
            if not shown:
                yield Offender("(not shown)", path)
            return
        pattern = Pattern.of(text_of(item, "pattern"))
        own = [line for line in lines if pattern and pattern.captured(line) is not None]
        yield from (Offender(" ".join(line.split()), path) for line in own or lines if line.strip())

    def _sources(self) -> list[str]:
        """Return the test's regular expressions."""
        fields = (self.results.field(target, "pattern") for target in self.targets)
        return list(dict.fromkeys(value for field in fields if field for value in field.values))

    def _comparisons(self) -> list[Field]:
        """Return the comparisons that the matched value must satisfy.

        Some checks ask in one test whether a setting is there, and in another for its value. So if
        this test compares nothing, another test of the same object is used.
        """
        states = self.results.states(self.test)
        if kind_of(self.test) == "variable" and "count" in self._own_variable():
            states = []
        for other in () if states else self.results.tests():
            if kind_of(other) != "variable" and self.results.objects(other)[0] in self.targets:
                states = states or self.results.states(other)
        fields = self.results.fields(*states)
        return [field for field in fields if field.name in ("subexpression", "value")]

    def _own_variable(self) -> str:
        """Return the tags inside the variable that the test reads, such as `count`."""
        name = text_of(self.results.objects(self.test)[0], "var_ref")
        return " ".join(str(part.tag) for part in self.results.defined[name].iterfind("*"))

    def _pattern_in_words(self) -> str:
        """Describe the pattern itself, for when no line can be proposed."""
        compared = (f", with a value that {in_words(field)}" for field in self._comparisons())
        return f"must match {' or '.join(self._sources()[:2])}{''.join(compared)}"

    def _line(self) -> str:
        """Propose a line that passes: one of the rule's examples, or one made from the pattern."""
        comparisons = self._comparisons()
        values = [value for field in comparisons for value in _values_for(field)]
        values = values or [
            v for v in {**self.rule.assigned, **self.rule.values}.values() if v.isdigit()
        ]
        known = [f for f in comparisons if f.operation != "bitwise and"]
        bounds = tuple(tuple((f.operation, value) for value in f.values) for f in known)
        if bounds and self.test.get("state_operator") == "OR":
            bounds = (tuple(one for clause in bounds for one in clause),)
        patterns = [pattern for source in self._sources() if (pattern := Pattern.of(source))]
        shown = (" ".join(line.split()) for e in self.rule.examples for line in e.splitlines())
        examples = [line for line in shown if not line.startswith(("$ ", "sudo ", "/etc/"))]
        examples = [line for line in examples if not line.isidentifier()]  # only a name
        candidates = [
            *((p, line) for p in patterns for e in examples for line in p.variants(e, values)),
            *((p, p.sample(value)) for p in patterns for value in (*values, None)),
        ]
        for pattern, line in candidates:
            if len(line) <= _LONGEST_SAMPLE:
                found = pattern.captured(line.replace(ANY, "x"))
                # A variable's test may take the number out of what was captured.
                last = found.split()[-1:] if found and kind_of(self.test) == "variable" else []
                if found is not None and any(is_within(one, bounds) for one in (found, *last)):
                    return line.strip() if line.count(" ") < 2 else line.rstrip()
        return ""

    def _path(self) -> str:
        """Choose the file in which to put a missing line."""
        named = paths_in(self.rule.description)
        found = [path for target in self.targets for path in self._paths(target, named)]
        best = min(found, key=self._effort, default="a file")
        return re.sub(r"(?<=\.d/)[A-Z_]+$", NEW_FILE, best)

    def _paths(self, target: Element, named: Sequence[str]) -> Iterator[str]:
        field = self.results.field
        if whole := field(target, "filepath"):
            yield from _fitting(whole, named)
            return
        folder = field(target, "path")
        if folder and (name := field(target, "filename")):
            for place in _fitting(folder, named):
                inside = [n for d, n in map(posixpath.split, named) if d == place.rstrip("/")]
                yield from (posixpath.join(place, one) for one in _fitting(name, inside))


def _fitting(field: Field, named: Sequence[str]) -> Iterator[str]:
    """Yield paths that the field accepts: those in `named` that match, and then a made-up one."""
    for value in field.values:
        if not field.is_pattern:
            yield value
        elif pattern := Pattern.of(value):
            yield from (path for path in named if pattern.captured(path) is not None)
            sample = pattern.sample(filler=NEW_FILE).replace(f"{NEW_FILE}conf", f"{NEW_FILE}.conf")
            yield f"{NEW_FILE}{sample}" if sample.startswith(".") else sample


def _values_for(field: Field) -> Iterator[str]:
    """Yield values that would satisfy a comparison."""
    for value in field.values:
        if field.operation in _SPELLS_A_VALUE:
            yield value
        elif field.is_pattern and (pattern := Pattern.of(value)):
            yield pattern.sample()


def in_words(field: Field) -> str:
    """Put a comparison into words, such as "is less than or equal 600"."""
    verbs = {"equals": "is", "case insensitive equals": "is", "pattern match": "matches"}
    return f"{verbs.get(field.operation, f'is {field.operation}')} {' or '.join(field.values)}"
