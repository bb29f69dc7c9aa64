"""Turn a check's regular expression into a line or a path that it would accept."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from re import _parser  # type: ignore[attr-defined]
from typing import Any

ANY = "<any>"  # in a sample: the check accepts whatever stands here
_PERL_ONLY = {
    "[:space:]": r"\s",
    "[:blank:]": r" \t",
    "[:digit:]": r"\d",
    "[:alpha:]": "a-zA-Z",
    "[:alnum:]": "a-zA-Z0-9",
    "[:graph:]": "!-~",
    r"\z": r"\Z",
    r"\h": r"[ \t]",
}
_FLAGS = re.compile(r"\(\?-?[imsx]+\)")
_PLACEHOLDER = re.compile(r"(?<=[= ])[A-Z]{3,}(?= |$)")
# Marks that `_spell` leaves in its text, and that `sample` then resolves.
_MAYBE_A_SPACE, _MAYBE_MORE, _LINE_START = "\0", "\1", "\2"
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")


@dataclass(frozen=True)
class Pattern:
    """A regular expression of an OVAL check, translated from Perl's syntax to Python's."""

    regex: re.Pattern[str]

    @classmethod
    def of(cls, perl: str) -> "Pattern | None":
        """Translate a pattern. Return None if Python cannot read it."""
        source = _FLAGS.sub("", perl)
        for theirs, ours in _PERL_ONLY.items():
            source = source.replace(theirs, ours)
        flags = re.MULTILINE | (re.IGNORECASE if re.search(r"\(\?[a-z]*i", perl) else 0)
        try:
            with warnings.catch_warnings(action="ignore"):
                return cls(re.compile(source, flags))
        except re.error:
            return None

    def captured(self, line: str) -> str | None:
        """Return the first group, which the check compares, or None if the line does not match."""
        if not (found := self.regex.search(line) or self.regex.search(f"\n{line}\n")):
            return None
        return (found[1] or "") if self.regex.groups else ""

    def sample(self, value: str | None = None, *, filler: str = "") -> str:
        """Make the shortest text that matches, with `value` in group 1 and `filler` for `.*`."""
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(self.regex.pattern)
        spelled = re.sub(f"({ANY})+", ANY, _spell(parsed, value, filler))
        spelled = re.sub(r"[\0\x01\n]*\x02[\0\x01]*", "\n", spelled).lstrip("\n")
        spelled = re.sub(r"^\0*(\w+)\x01+$", rf"\1 {ANY}", spelled)
        spaced = re.sub(r"(?<=[\w>])[\0\x01]+(?=[\w<])", " ", spelled)
        tight, spaced = (re.sub(r"[\0\x01]", "", one).strip("\r\n") for one in (spelled, spaced))
        return spaced if self.captured(spaced.replace(ANY, "x")) is not None else tight

    def variants(self, example: str, values: Iterable[str]) -> Iterator[str]:
        """Yield the example, and then versions with a placeholder such as ARCH filled in.

        Each of the `values` and each word of the pattern is tried in the placeholder's place.
        """
        yield example
        words = [*values, *re.findall(r"(?<![\\\w])\w{3,}", self.regex.pattern)]
        for found in _PLACEHOLDER.finditer(example):
            yield from (example[: found.start()] + word + example[found.end() :] for word in words)


def _spell(nodes: Iterable[tuple[Any, Any]], value: str | None, filler: str) -> str:
    """Turn the nodes of a parsed regular expression into text that they match."""
    return "".join(_spell_one(str(kind), part, value, filler) for kind, part in nodes)


def _spell_one(kind: str, part: Any, value: str | None, filler: str) -> str:
    if kind in _REPEATS:
        least, _, body = part
        once = _spell(body, value, filler)
        is_free = once == ANY or (once == "." and str(body[0][0]) == "ANY")
        if is_free:
            return filler or (ANY if least else _MAYBE_MORE)
        return _MAYBE_A_SPACE if once == " " and not least else once * int(least)
    if kind == "SUBPATTERN":
        return value if part[0] == 1 and value is not None else _spell(part[3], value, filler)
    if kind == "AT":
        return _LINE_START if str(part) == "AT_BEGINNING" else ""
    if kind == "BRANCH":
        return _spell(part[1][0], value, filler)
    if kind == "IN":
        return _one_of(part)
    return chr(part) if kind == "LITERAL" else {"ANY": ".", "NOT_LITERAL": ANY}.get(kind, "")


def _one_of(members: list[tuple[Any, Any]]) -> str:
    """Choose a character that a character class matches, or `ANY`."""
    if str(members[0][0]) == "NEGATE":
        return " " if [str(part) for _, part in members[1:2]] == ["CATEGORY_NOT_SPACE"] else ANY
    if any(str(part) == "CATEGORY_SPACE" or part in (ord(" "), ord("\t")) for _, part in members):
        return " "
    return chr(members[0][1]) if all(str(kind) == "LITERAL" for kind, _ in members) else ANY
