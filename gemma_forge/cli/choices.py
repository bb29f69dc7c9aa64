"""Values of flags, apart from the commands so that `--help` imports none of those."""

from enum import StrEnum
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
RunId = Annotated[str | None, typer.Argument(help="A run's id. Default: the latest.")]


class Form(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSONL = "jsonl"


class Split(StrEnum):
    ALL = "all"
    TUNE = "tune"
    TEST = "test"


class Severity(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class Export(StrEnum):
    CKLB = "cklb"
    CKL = "ckl"
    POAM = "poam"
    ARF = "arf"
    ANSIBLE = "ansible"
    PACKAGE = "package"
