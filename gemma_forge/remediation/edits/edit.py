"""What a typed edit is, and how the edits that the Worker has made become one script."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Generic, ParamSpec

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.protocol.places import normalised
from gemma_forge.record.change import Script
from gemma_forge.scap.oval.conditions import Subject

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Edit:
    """One edit that the Worker has asked for, as a piece of shell script with a summary."""

    summary: str
    body: str
    is_of_a_file: bool = True

    @classmethod
    def of(cls, summary: str, commands: str, **variables: str) -> "Edit":
        """Make an edit whose commands get these values in environment variables."""
        exported = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
        return cls(text.one_line(summary), "\n".join([*exported, commands]))


@dataclass(frozen=True)
class TypedEdit(Generic[Arguments]):
    """A kind of edit, which the Worker is offered as a tool. Call it to get an `Edit`."""

    make: Callable[Arguments, Edit]
    cures: Subject | None

    @property
    def name(self) -> str:
        return self.make.__name__

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Edit:
        return self.make(*args, **kwargs)


def typed_edit(
    cures: Subject | None = None,
) -> Callable[[Callable[Arguments, Edit]], TypedEdit[Arguments]]:
    """Declare a function as a typed edit.

    The model is sent its name, its parameters and its docstring with every request, so keep the
    docstring to one line. The function raises RefusalError for an argument that it cannot use.
    With `cures`, the briefing names this edit first when a rule fails on that kind of condition.
    """
    return lambda make: TypedEdit(make, cures)


def as_script(edits: Sequence[Edit]) -> Script:
    """Join edits into one script, which runs each in a subshell and stops at the first error."""
    pieces = (f"# {edit.summary}\n(\n{edit.body}\n)" for edit in edits)
    summary = "; ".join(edit.summary for edit in edits)
    return Script("\n".join(["set -e", *pieces, ""]), summary, is_try=True, is_typed=True)


def source_of(name: str) -> str:
    """Return the text of a shell or awk program in this folder, without its comments."""
    written = (resources.files(__package__) / name).read_text()
    return re.sub(r"(?m)^\s*(#.*|: .*)\n", "", written).strip()


def full_path(path: str) -> str:
    """Return the path normalised. `..` is refused, since only the host knows where it leads."""
    has_dots = "/../" in f"{path.strip()}/"
    path = normalised(path.strip())
    if has_dots or not re.fullmatch(r"(/[^/*?\x00-\x1f]+)+", path):
        raise RefusalError("Give the full path of one file, with no wildcard.")
    return path
