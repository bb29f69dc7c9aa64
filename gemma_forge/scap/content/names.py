"""Find rules by the names that users and models type."""

import difflib
import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase

from gemma_forge.scap.scanning.results import short_id


def matches(rule_id: str, patterns: Iterable[str]) -> bool:
    """Tell whether any of the globs matches the rule's short or full id, in any letter case."""
    return _matches(rule_id, tuple(patterns))


@functools.lru_cache(maxsize=1 << 16)  # each list of offers asks again about every open rule
def _matches(rule_id: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(rule_id.lower(), short_id(p.strip()).lower()) for p in patterns)


def is_spelled_out(rule_id: str, patterns: Iterable[str]) -> bool:
    """Tell whether one of the patterns is the rule's own id, and not a glob."""
    return any(rule_id.lower() == short_id(p.strip()).lower() for p in patterns)


def suggestion(
    typed: str, known: Iterable[str], cure: str = "`gemma-forge scan` lists the ids."
) -> str:
    """Propose the known names that are close to a mistyped one, or else return `cure`."""
    spelled = {name.lower(): name for name in known}
    near = [spelled[name] for name in difflib.get_close_matches(typed.lower()[:200], spelled, n=3)]
    return f"Did you mean {' or '.join(near)}?" if near else cure
