"""Show a private line, such as a cron job, with every word hidden that could be a secret.

No pattern finds every password, so this works by an allowlist. A word stays only if anyone on the
host could know it: a program, an account, a path, an option's name or a small number.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Mapping

from gemma_forge.on_host.system import accounts, commands
from gemma_forge.protocol.privacy import HIDDEN_WORD

_WORD = re.compile(r"""[^\s'"`;|&<>()=]+""")
_FLAG_OR_TIME = re.compile(r"-[a-oq-zA-OQ-Z]?|-[pP]|-[a-oq-zA-OQ-Z][a-zA-Z]{1,2}|--[a-z-]*|@[a-z]+")
_SMALL_NUMBERS = re.compile(r"(\*|\d\d?)([/,~-]\d\d?)*")
# What follows one of these may be a password, even if that is also the name of a program.
_ANNOUNCES_A_SECRET = re.compile(r"-[pPwW]|(?i:[^/]*(pass|pwd|secret|token|key|auth).*)")


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text))


def masked(line: str, known: Collection[str] = (), marks: Mapping[str, str] | None = None) -> str:
    """Hide the words of a line that are not public.

    `known` are further words that may stay. `marks` has other stand-ins for some hidden words.
    """
    names, previous = accounts.users(), ""

    def shown(found: re.Match[str]) -> str:
        nonlocal previous
        word, may_be_secret = found[0], _ANNOUNCES_A_SECRET.fullmatch(previous)
        previous = word
        if word in known or (word.startswith("/") and os.path.exists(word)):
            return word
        is_plain = _FLAG_OR_TIME.fullmatch(word) or _SMALL_NUMBERS.fullmatch(word)
        is_name = word in names or shutil.which(word, path=commands.PATH)
        if (is_plain or is_name or _is_in_a_folder(word)) and not may_be_secret:
            return word
        return (marks or {}).get(word, HIDDEN_WORD)

    return _WORD.sub(shown, line)


def masked_versions(old: str, new: str, known: Collection[str]) -> tuple[str, str]:
    """Mask a text before and after an edit, so that a change of a hidden word still shows."""
    before, after = words_of(old), words_of(new)
    marks = dict.fromkeys(before - after, "[hidden, old]")
    marks.update(dict.fromkeys(after - before, "[hidden, new]"))

    def masked_text(text: str) -> str:
        return "\n".join(masked(line, known, marks) for line in text.splitlines())

    return masked_text(old), masked_text(new)


def _is_in_a_folder(word: str) -> bool:
    """Tell whether a word is a path whose folder exists, and is not the root."""
    folder = os.path.dirname(word)
    return word.startswith("/") and folder.strip("/") != "" and os.path.isdir(folder)
