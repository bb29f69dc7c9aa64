"""Show a private line, such as a cron job, with every word hidden that could be a secret.

No pattern finds every password, so this works by an allowlist. A word stays only if anyone on the
host could know it: a program, an account, a path, an option's name or a small number.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection

from gemma_forge.on_host.system import accounts, commands
from gemma_forge.protocol.privacy import HIDDEN_WORD

_WORD = re.compile(r"""[^\s'"`;|&<>()=]+""")
_FLAG_OR_TIME = re.compile(r"-[a-oq-zA-OQ-Z]?|-[pP]|-[a-oq-zA-OQ-Z][a-zA-Z]{1,2}|--[a-z-]*|@[a-z]+")
_SMALL_NUMBERS = re.compile(r"(\*|\d\d?)([/,~-]\d\d?)*")
# What follows one of these may be a password, even if that is also the name of a program.
_ANNOUNCES_A_SECRET = re.compile(r"-[pPwW]|(?i:[^/]*(pass|pwd|secret|token|key|auth).*)")


def words_of(script: str) -> set[str]:
    return set(_WORD.findall(script))


def masked(line: str, known: Collection[str] = ()) -> str:
    """Hide the words of a line that are not public. `known` are further words that may stay."""
    names, previous = accounts.users(), ""

    def shown(found: re.Match[str]) -> str:
        nonlocal previous
        word, may_be_secret = found[0], _ANNOUNCES_A_SECRET.fullmatch(previous)
        previous = word
        if word in known or _is_path(word):
            return word
        is_plain = _FLAG_OR_TIME.fullmatch(word) or _SMALL_NUMBERS.fullmatch(word)
        is_name = word in names or shutil.which(word, path=commands.PATH)
        return word if (is_plain or is_name) and not may_be_secret else HIDDEN_WORD

    return _WORD.sub(shown, line)


def _is_path(word: str) -> bool:
    """Tell whether a word is a path that exists, or a name in a folder that does."""
    folder = os.path.dirname(word)
    is_in_a_folder = folder.strip("/") and os.path.isdir(folder)
    return word.startswith("/") and bool(os.path.exists(word) or is_in_a_folder)
