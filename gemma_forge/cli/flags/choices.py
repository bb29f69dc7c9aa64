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


# The flags of `remediate` and `rehearse` that select rules, and those about the model.
Rules = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Fix only the rules whose short id matches. Repeatable."),
]
StigIds = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Fix only the rules with this STIG ID or V-number. Repeatable."
    ),
]
Severities = Annotated[
    list[Severity] | None,
    typer.Option(case_sensitive=False, help="Fix only rules of this severity. Repeatable."),
]
Excluded = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Leave out these rules or STIG IDs. Repeatable."),
]
Drifted = Annotated[
    bool, typer.Option("--drifted", help="Fix only the rules that have got worse on the host.")
]
NoModel = Annotated[
    bool, typer.Option("--no-model", help="Apply vendor fixes by fixed policy, with no agents.")
]
NoVendorFixes = Annotated[
    bool,
    typer.Option("--no-vendor-fixes", help="Make the model write every script, to measure it."),
]
Tries = Annotated[
    int | None,
    typer.Option(min=1, max=100, metavar="N", help="The Worker's tries for a rule. Default: 12."),
]
Retry = Annotated[
    bool, typer.Option("--retry", help="Try again what was given up or undone on this host.")
]
MaxMinutes = Annotated[
    float | None, typer.Option(metavar="N", help="End the run within about N minutes.")
]


class Export(StrEnum):
    """A format in which `export` can write."""

    CKLB = "cklb"
    CKL = "ckl"
    POAM = "poam"
    XCCDF = "xccdf"
    ARF = "arf"
    ANSIBLE = "ansible"
    PACKAGE = "package"
