"""Parse a YAML file that a person wrote, and say on which line each of its values stands.

The result is PyYAML's tree of nodes, not Python values. A node knows its line, and every scalar
stays a text, so `no` is no boolean and `010` is no octal number. An alias is the same node again,
so parsing never expands one. `schema.py` checks the nodes against a pydantic model.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from gemma_forge.errors import UsageError
from gemma_forge.settings import ENCODING

LARGEST_FILE = 256 << 10
DEEPEST = 20
_COMMENT = re.compile(r"\s+#\w")
_ANCHOR = re.compile(r"(&\S+\s+)?")


class YamlFile:
    """A parsed file. `root` is its top node, or None if it holds nothing but comments.

    For error messages, `setting` is the name of the setting that points to the file, and `advice`
    is a sentence that says how the file is written.
    """

    def __init__(self, path: Path, setting: str, advice: str) -> None:
        self.path = path
        self.advice = advice
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is larger than 256 KB.", f"Check {setting}.")
        try:
            written = path.read_text(ENCODING)
            self._check_depth(written)
            self.root: yaml.Node | None = yaml.compose(written, yaml.CBaseLoader)
        except UnicodeError as error:
            raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{path}, line {mark.line + 1}," if mark else path
            raise UsageError(
                f"{where} is not YAML.",
                "Indent with spaces, and put a text that holds a colon in quotes.",
            ) from error
        self._written = written
        self._lines = [*re.split("[\n\x85\u2028\u2029]", written), ""]  # as YAML counts them

    def _check_depth(self, written: str) -> None:
        """Refuse deep nesting, which would overflow the stack when libyaml builds the tree."""
        depth = 0
        for event in yaml.parse(written, yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > DEEPEST:
                raise UsageError(f"{self.place(event)}: this is nested too deeply.", self.advice)

    def place(self, node: yaml.Node | yaml.Event) -> str:
        """Name the file and the line on which the node begins."""
        assert node.start_mark
        return f"{self.path}, line {node.start_mark.line + 1}"

    def is_cut_off_by_comment(self, node: yaml.Node) -> bool:
        """Tell whether the value is followed by a `#` that was likely meant as text, as in #12."""
        return bool(_COMMENT.match(self._lines[node.end_mark.line], node.end_mark.column))

    def _span_of(self, node: yaml.Node) -> tuple[int, int]:
        """Return where a value begins and ends in the text, without its anchor and last spaces."""
        anchor = _ANCHOR.match(self._written, node.start_mark.index)
        assert anchor
        start = anchor.end()
        return start, start + len(self._written[start : node.end_mark.index].rstrip())

    def has_tag(self, node: yaml.Node) -> bool:
        """Tell whether the value begins with a `!`, which YAML drops together with its word."""
        return self._written.startswith("!", self._span_of(node)[0])

    def text_with(self, word: str, in_place_of: Iterable[yaml.Node]) -> str:
        """Return the file's text, with `word` in place of each of these values."""
        written = self._written
        for start, end in sorted(set(map(self._span_of, in_place_of)), reverse=True):
            written = written[:start] + word + written[end:]
        return written
