"""One thing that happened, and who did it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Actor(StrEnum):
    ARCHITECT = "architect"
    WORKER = "worker"
    AUDITOR = "auditor"
    POLICY = "policy"  # the fixed policy of --no-model
    PERSON = "person"  # who answers --approve
    INTERLOCK = "interlock"  # code, acting alone as a last resort
    HARNESS = "harness"  # scans and notes, which decide nothing


class Kind(StrEnum):
    OPTIONS = "options"  # the first event of a run, and of each resumption
    START = "start"
    NOTE = "note"
    SCAN = "scan"
    HEALTH = "health"  # before the first change and after the last
    RULES = "rules"  # what the content says of each
    WAIVERS = "waivers"  # those in force, by rule
    INSTRUCTIONS = "instructions"
    MODEL_REQUEST = "model_request"
    MODEL_REPLY = "model_reply"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    REFUSAL = "refusal"
    SELECT = "select"
    DEFER = "defer"
    APPROVAL = "approval"
    APPLY = "apply"
    CHECK = "check"
    KEEP = "keep"
    REVERT = "revert"
    COPY = "copy"  # a restore met what may be someone else's work
    REBOOT = "reboot"
    UNDO = "undo"
    TIME = "time"  # where it went
    STOP = "stop"


class Ending(StrEnum):
    """What came of an iteration. One with several scripts can have several."""

    KEPT = "kept"
    REVERTED = "reverted"
    FAILED = "failed"
    DEFERRED = "deferred"
    ABANDONED = "abandoned"
    UNRESTORED = "unrestored"
    UNDONE = "undone"
    OPEN = "open"


class Phase(StrEnum):
    """What a run spends its time on."""

    MODEL = "model"
    FIXES = "fixes"
    FULL_SCANS = "full scans"
    CHECKS = "checks of changes"
    PROBES = "probes"
    CHECKPOINTS = "checkpoints"
    RESTORES = "restores"
    REBOOTS = "reboots"


@dataclass(frozen=True)
class Event:
    actor: Actor
    kind: Kind
    text: str
    data: Mapping[str, object]


@dataclass(frozen=True)
class RuleFacts:
    title: str = ""
    severity: str = "unknown"
    stig_ids: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()  # of NIST SP 800-53
