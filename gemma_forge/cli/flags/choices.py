"""The flags that several commands share, and the values that flags can have."""

from enum import StrEnum
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
RunId = Annotated[str | None, typer.Argument(help="A run's id. Default: the latest.")]


class Form(StrEnum):
    """A format in which `transcript` can write."""

    TEXT = "text"
    MARKDOWN = "markdown"
    JSONL = "jsonl"


class Split(StrEnum):
    """The part of the cases that `eval` uses."""

    ALL = "all"
    TUNE = "tune"
    TEST = "test"


class Severity(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class Export(StrEnum):
    """A format in which `export` can write."""

    CKLB = "cklb"
    CKL = "ckl"
    POAM = "poam"
    ARF = "arf"
    ANSIBLE = "ansible"
    PACKAGE = "package"
