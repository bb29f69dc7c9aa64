"""What the Worker may read of a file that not everyone may read: the lines of its rules."""

import re
from collections.abc import Iterable

from gemma_forge.on_host.inspection import relevance
from gemma_forge.on_host.inspection.facts import LISTED_FILE, PRIVATE
from gemma_forge.on_host.inspection.rule_lines import places_of
from gemma_forge.protocol.rule_spec import HOMES, RuleSpec, words_in
from gemma_forge.remote.replies import FoundLine

# These decide where a setting holds, and so where a new one must go.
_STRUCTURE = re.compile(r"(?i)\s*(match\s|[#@]?include(dir)?\s|\[[\w .-]+\]\s*$)")


def inspected(facts: str, demand: RuleSpec) -> str:
    """Cut the answer to `inspect` down, if it is a private file."""
    listing, mark, body = facts.partition(f" {PRIVATE}\n")
    if not mark:
        return facts
    listed = LISTED_FILE.match(listing)
    path = listed["path"] if listed else ""
    shown = (line for line in body.splitlines() if _is_shown(path, line, demand))
    return "\n".join([f"{listing} {PRIVATE}", *shown])


def found(lines: Iterable[FoundLine], demand: RuleSpec) -> list[FoundLine]:
    """Leave out those lines of private files that the rules are not about."""
    return [x for x in lines if not x.is_private or _is_shown(x.path, x.text, demand)]


def _is_shown(path: str, line: str, demand: RuleSpec) -> bool:
    """A program may include a file from anywhere, so its setting is shown wherever it stands."""
    words = {word for wanted in demand.wanted for word in words_in(wanted.word)}
    if HOMES in demand.paths or path.startswith((*demand.paths, *places_of(demand))):
        if _STRUCTURE.match(line):
            return True
        words.update(demand.words)
    return relevance.is_about(path, line, words)
