"""The zip that the scan playbook fetches from a host, and that `gemma-forge import` reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gemma_forge.protocol.error_cause import ErrorCause
from gemma_forge.protocol.messages.inspection import Enforcement, RuleLines
from gemma_forge.protocol.messages.offenders import Item, Offenders
from gemma_forge.protocol.messages.session import Identity
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.protocol.screening import Verbatim

FORMAT = 2  # format 1 lacks the fields from `error_causes` on

# The zip's members:
ABOUT = "scan.json"  # a `ScanFacts`
RESULTS = "results.xml"
ARF = "arf.xml"
FIXES = "fixes.sh"  # the vendor fixes of the profile
BENCHMARK_ARF = "benchmark-arf.xml"  # only if the role carries DISA's benchmark


@dataclass(frozen=True)
class ScanFacts:
    """Which host was scanned and how, and what it showed beside the scanner."""

    format: int
    target: Verbatim  # its name in the inventory
    time: Verbatim  # in ISO 8601, by the clock of the machine that ran Ansible
    identity: Identity
    boot: Verbatim
    kept: tuple[Kept, ...]
    content: Verbatim
    profile: Verbatim
    tailoring: Verbatim  # the file, in base64
    tailored: Verbatim  # what the tailoring does, in words
    skips_platform: bool  # DISA's benchmark ran without its check that the system is RHEL itself
    enforcement: Mapping[Verbatim, Enforcement]  # by rule
    files: Mapping[Verbatim, RuleLines]  # by path
    reviews: Mapping[Verbatim, str]  # by STIG ID, the output of the command for its manual review
    error_causes: Mapping[Verbatim, ErrorCause] = field(default_factory=dict)  # by full rule id
    offenders: Offenders = field(default_factory=dict)  # of the rules that have exceptions
    inventory: tuple[Item, ...] | None = None
    review_commands: Mapping[Verbatim, Verbatim] = field(default_factory=dict)  # by STIG ID
