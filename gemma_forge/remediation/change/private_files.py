"""Limit what the Worker sees of a file that not everyone may read to the lines of its rules."""

import re
from collections.abc import Iterable

from gemma_forge.protocol.messages.inspection import FoundLine, Inspected
from gemma_forge.protocol.privacy import PRIVATE, is_about
from gemma_forge.protocol.rule_spec import HOMES, RuleSpec, words_in
from gemma_forge.scap.content.rule_places import places_of

# These decide where a setting holds, and so where a new one must go.
_STRUCTURE = re.compile(r"(?i)\s*(match\s|[#@]?include(dir)?\s|\[[\w .-]+\]\s*$)")


def inspected(answer: Inspected, spec: RuleSpec) -> str:
    """Word an inspection for the Worker. Of a private file, only its rules' lines are shown."""
    if not (file := answer.file):
        return answer.output
    if not file.is_private:
        return "\n".join([answer.output, *file.lines])
    shown = (line for line in file.lines if _is_shown(file.path, line, spec))
    return "\n".join([f"{answer.output} {PRIVATE}", *shown])


def found(lines: Iterable[FoundLine], spec: RuleSpec) -> list[FoundLine]:
    """Leave out those lines of private files that the rules are not about."""
    return [x for x in lines if not x.is_private or _is_shown(x.path, x.text, spec)]


def _is_shown(path: str, line: str, spec: RuleSpec) -> bool:
    """Tell whether a line of a private file is about the rules.

    A program may include a file from anywhere, so a wanted setting is shown wherever it stands.
    """
    words = {word for wanted in spec.wanted for word in words_in(wanted.word)}
    if HOMES in spec.paths or path.startswith((*spec.paths, *places_of(spec))):
        if _STRUCTURE.match(line):
            return True
        words.update(spec.words)
    return is_about(path, line, words)
