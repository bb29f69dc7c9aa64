"""Read and write the cases of `eval`: recorded situations, each with its right decisions."""

import json
from collections.abc import Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)

from gemma_forge.errors import UsageError
from gemma_forge.harness.tools import worker
from gemma_forge.harness.tools.declarations import tools_of
from gemma_forge.models.chat_format import Json
from gemma_forge.record.reading import StoredRun
from gemma_forge.reports.conversation import RecordedCall
from gemma_forge.settings import ENCODING, Guidance, Role

LARGEST_FILE = 1 << 20
OWN_FOLDER = "cases"  # in the state folder
LIGHT_SUFFIX = "-light"  # after a case's name: the same situation under light guidance
_SUBJECTS = ("fix_script", "rule_ids", "rule_id")  # the argument that holds a call's decision

_AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
# Stored cases may name `try_fix`, whose work `apply_fix` now does.
_PresentName = AfterValidator(lambda tool: "apply_fix" if tool == "try_fix" else tool)


class Case(BaseModel, frozen=True, extra="forbid"):
    """A conversation up to a decision, and what the right call looks like."""

    format: Literal[1] = 1
    role: Annotated[Role, _AnyCase]
    kind: str = "own"
    split: Annotated[Literal["tune", "test"], _AnyCase] = "tune"
    label: str = "user-labelled"
    source: str = ""
    # The level under which its messages were worded, if it is known.
    guidance: Annotated[Guidance, _AnyCase] | None = Field(None, exclude_if=lambda level: not level)
    right: tuple[Annotated[str, _AnyCase, _PresentName], ...] = Field(min_length=1)  # of tools
    contains: str = ""  # the call's script or rules must hold this text
    lacks: str = ""  # and must not hold this one
    messages: list[Json] = Field(min_length=1)  # without the instructions

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        names = [tool["function"]["name"] for tool in tools_of(self.role)]
        if wrong := [name for name in self.right if name not in names]:
            raise ValueError(f"the {self.role} has {', '.join(names)}, and no {wrong[0]}")
        if not all("role" in m and isinstance(m.get("content"), str) for m in self.messages):
            raise ValueError("each message needs a role and a content")
        return self

    def accepts(self, calls: Sequence[RecordedCall]) -> bool:
        """Tell whether the model made a call, and every call that it made is right."""
        return bool(calls) and all(map(self._accepts, calls))

    def _accepts(self, call: RecordedCall) -> bool:
        subjects = [str(call.arguments[key]).lower() for key in _SUBJECTS if key in call.arguments]
        stands_for = _basic_tool_for(call.name)
        if stands_for == "apply_fix":
            subjects = [" ".join(map(str, call.arguments.values())).lower()]
        return bool({call.name, stands_for} & set(self.right)) and all(
            self.contains.lower() in subject and not (self.lacks and self.lacks.lower() in subject)
            for subject in subjects
        )


def _basic_tool_for(name: str) -> str | None:
    """Name the tool that this one stands for: a case that wants a fix or a look accepts either."""
    if name in worker.names_of_edits():
        return "apply_fix"
    return "inspect_host" if name in ("search_host", "run_on_copy") else None


def built_in() -> dict[str, Case]:
    return _read_all(resources.files(__package__) / "suite")


def load(state_dir: Path, folder: Path | None) -> dict[str, Case]:
    """Return the cases in the folder by name. Without one, return ours and the user's own."""
    if folder is None:
        own = state_dir / OWN_FOLDER
        return built_in() | (_read_all(own) if own.is_dir() else {})
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.", "Name one that `add-case` has written to.")
    return _read_all(folder)


def add(run: StoredRun, turn: int, path: Path, **label: object) -> None:
    """Save one turn of a run as a new case. `label` has the fields that say what is right."""
    actor, body = run.request(turn)
    situation = {"role": actor.value, "messages": body["messages"][1:]}
    try:
        case = Case.model_validate({"source": f"run {run.id}, turn {turn}"} | situation | label)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(case.model_dump_json(indent=1) + "\n")
    except ValidationError as error:
        raise UsageError(f"In turn {turn}, {_fault(error)}.", "Correct --right.") from None
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written: {error.strerror}.", "Delete it, or name another folder."
        ) from error


def _read_all(folder: Traversable) -> dict[str, Case]:
    files = sorted(folder.iterdir(), key=lambda file: file.name)
    return {
        file.name[:-5]: _read(file)
        for file in files
        if file.name.lower().endswith(".json") and not file.name.startswith(".")
    }


def _read(file: Traversable) -> Case:
    cure = "Correct it, or move it away. docs/reference/tuning.md describes format 1."
    try:
        with file.open("r", encoding=ENCODING) as opened:
            if len(written := opened.read(LARGEST_FILE + 1)) > LARGEST_FILE:
                raise UsageError(f"The case {file} is larger than 1 MB.", cure)
        return Case.model_validate(json.loads(written))
    except ValidationError as error:
        raise UsageError(f"The case {file} is wrong: {_fault(error)}.", cure) from None
    except (OSError, ValueError) as error:
        raise UsageError(f"The case {file} is not JSON in UTF-8: {error}.", cure) from error


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
