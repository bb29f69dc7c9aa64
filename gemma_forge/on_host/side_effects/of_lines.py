"""Lines that a fix took out of a file or put in, where no reader knows every line of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.daemons.common.reader import Line, places_of
from gemma_forge.on_host.side_effects.effect import Effect, Kind, quoted, some
from gemma_forge.on_host.side_effects.rule_scope import RuleScope, is_plain_value
from gemma_forge.protocol.rule_spec import first_name_in, words_in

_COMMENT = re.compile(r"#(?!include)|;|//|$")
_SHELL_WORDS = {"export", "readonly", "typeset", "declare", "xr", "rx"}
_STRUCTURE = re.compile(r"\[[^]]*\]|\W*|fi|done|else|esac|.*\{")
_MOST_LOST, _MOST_STRAY = 6, 4  # lines that one side effect names
_MOST_PAIRS = 250_000  # of a lost line and a new one, to compare


def lines_of(path: str, text: str) -> list[Line]:
    numbered = enumerate((" ".join(line.split()) for line in text.split("\n")), 1)
    return [Line(path, number, line) for number, line in numbered if not _COMMENT.match(line)]


def only_in(these: Sequence[Line], others: Sequence[Line]) -> list[Line]:
    known = {line.text for line in others}
    return [line for line in these if line.text not in known]


def effects(old: Sequence[Line], new: Sequence[Line], bearing: RuleScope) -> Iterator[Effect]:
    lost, added = only_in(old, new), only_in(new, old)
    comparable = added if len(lost) * len(added) <= _MOST_PAIRS else []
    heirs = {line: _heir(line, comparable) for line in lost}
    if missed := [line for line in lost if not _is_demanded(line, heirs[line], bearing)]:
        said = f"removes or rewrites {some([quoted(line) for line in missed], _MOST_LOST)}"
        yield Effect(Kind.LOSS, said, missed[0].where, places_of(missed[:_MOST_LOST]))
    known_keys = {_key(line) for line in old}
    stray = [
        line
        for line in added
        if line not in heirs.values()
        and not (_STRUCTURE.fullmatch(line.text) or bearing.names(_key(line)))
        and (_is_override(line, known_keys) or not bearing.names_some_of(line.text))
    ]
    if stray:
        named = some([quoted(line) for line in stray], _MOST_STRAY)
        said = f"adds {named}, which the rule does not ask for"
        yield Effect(Kind.STRAY, said, stray[0].where, places_of(stray[:_MOST_STRAY]))


def _is_override(line: Line, known_keys: set[str]) -> bool:
    return _key(line) in known_keys and len(words_in(line.text)) == 2


def _key(line: Line) -> str:
    """The name of what the line sets. For PAM that is the module."""
    module = re.search(r"pam_\w+\.so", line.text)
    return module[0] if module else first_name_in(line.text)


def _heir(lost: Line, added: Sequence[Line]) -> Line | None:
    """The new line that is an edit of the lost one."""
    own = set(words_in(lost.text))

    def shared(line: Line) -> int:
        return len(own.intersection(words_in(line.text)))

    alike = (line for line in added if _key(line) == _key(lost) or 2 * shared(line) > len(own))
    return max(alike, key=shared, default=None)


def _is_demanded(lost: Line, heir: Line | None, bearing: RuleScope) -> bool:
    key = _key(lost)
    if not heir:
        return bearing.names(key) or not words_in(lost.text)
    old, new = (set(words_in(line.text)) - _SHELL_WORDS for line in (lost, heir))
    if bearing.names(key) and not key.startswith("pam_"):
        return True
    names = " ".join(word for word in old - new if not is_plain_value(word))
    return (
        bearing.names(names)
        if old - new
        else old == new or bearing.names_some_of(" ".join(new - old))
    )
