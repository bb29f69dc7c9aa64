"""An edit as a piece of script, and several as one fix."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.path_names import normalised
from gemma_forge.record.change import Script


@dataclass(frozen=True)
class Edit:
    summary: str
    body: str
    is_of_a_file: bool = True

    @classmethod
    def of(cls, summary: str, commands: str, **variables: str) -> "Edit":
        exported = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
        return cls(" ".join(text.printable(summary).split()), "\n".join([*exported, commands]))


def as_script(edits: Sequence[Edit]) -> Script:
    pieces = (f"# {edit.summary}\n(\n{edit.body}\n)" for edit in edits)
    summary = "; ".join(edit.summary for edit in edits)
    return Script("\n".join(["set -e", *pieces, ""]), "", summary, is_try=True, is_typed=True)


def source_of(name: str) -> str:
    """One of the programs beside this file, without its comments."""
    written = (resources.files(__package__) / name).read_text()
    return re.sub(r"(?m)^\s*(#.*|: .*)\n", "", written).strip()


def full_path(path: str) -> str:
    """Return the path normalised. `..` is refused, since only the host knows where it leads."""
    has_dots = "/../" in f"{path.strip()}/"
    path = normalised(path.strip())
    if has_dots or not re.fullmatch(r"(/[^/*?\x00-\x1f]+)+", path):
        raise RefusalError("Give the full path of one file, with no wildcard.")
    return path
