"""Tell which lines of a private file a rule is about.

It is not enough that a line holds one of the rule's words: most jobs and most rules hold `root`.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from gemma_forge.on_host.inspection.privacy import JOBS
from gemma_forge.protocol.rule_spec import words_in

_BEFORE_A_NAME = re.compile(r"^((export|readonly|typeset|declare|set|setenv|sudo)\s+(-\w+\s+)*)+")
_FOLDERS = re.compile(r"/[\w./-]*/")
# PAM's modules, and sudo's tags and options.
_INNER_NAME = re.compile(r"\bpam_\w+\.so|\b(?:NO)?PASSWD(?=\s*:)|\b(?:TYPE|ROLE)(?==)")
_AUDIT_RULE = re.compile(r"-[a-zA-Z]\s|--\w")


def is_about(path: str, line: str, words: Collection[str]) -> bool:
    """Tell whether the line sets something that has one of these words for its name.

    A job has no name, and any of its words may be a password, so the rule must have them all.
    """
    line = line.strip()
    if line.startswith("#"):
        return False
    if JOBS.match(path):
        own = [word for word in words_in(_FOLDERS.sub(" ", line)) if not _is_plain(word)]
        return bool(own) and all(word in words for word in own)
    if _AUDIT_RULE.match(line):
        names = words_in(line)
    else:
        names = _INNER_NAME.findall(line) or words_in(_BEFORE_A_NAME.sub("", line))[:1]
    return any(name.lower() in words for name in names)


def _is_plain(word: str) -> bool:
    """A flag's letter, or a part of a schedule."""
    return len(word) == 1 or bool(re.fullmatch(r"\d\d?(-\d\d?)?", word))
