"""The enums of the record.

This module imports nothing else, so that the command line can show its help quickly.
"""

from enum import StrEnum


class Actor(StrEnum):
    """Who caused an event, or gave a verdict."""

    ARCHITECT = "architect"
    WORKER = "worker"
    AUDITOR = "auditor"
    POLICY = "policy"  # the fixed policy of --no-model
    PERSON = "person"  # the person who answers --approve
    INTERLOCK = "interlock"  # code, acting alone as a last resort
    HARNESS = "harness"  # scans and notes, which decide nothing


class Kind(StrEnum):
    """The stored name of each type in `events`."""

    OPTIONS = "options"
    HOST = "host"
    START = "start"
    NOTE = "note"
    SCAN = "scan"
    HEALTH = "health"
    RULES = "rules"
    SITE = "site"
    EVIDENCE = "evidence"
    WAIVERS = "waivers"
    MEMORY = "memory"
    OBSTACLES = "obstacles"
    REHEARSAL = "rehearsal"
    INSTRUCTIONS = "instructions"
    MODEL_REQUEST = "model_request"
    MODEL_REPLY = "model_reply"
    FORCED_MOVE = "forced_move"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    REFUSAL = "refusal"
    SELECT = "select"
    DEFER = "defer"
    ESCALATION = "escalation"
    APPROVAL = "approval"
    APPLY = "apply"
    CHECK = "check"
    KEEP = "keep"
    REVERT = "revert"
    COPY = "copy"
    REBOOT = "reboot"
    BOOT = "boot"
    TRACED = "traced"
    UNDO = "undo"
    TIME = "time"
    STOP = "stop"
    STANDING = "standing"
    RETIRED = "retired"
    INVENTORY = "inventory"
    ACCEPTED = "accepted"
    # These two are stored as rows of the tables `changes` and `runs`.
    CHANGE = "change"
    END = "end"


class Mode(StrEnum):
    """What kind of run it is."""

    AGENTS = "agents"
    NO_MODEL = "no-model"
    UNDO = "undo"
    DRIFT = "drift"
    IMPORT = "import"  # records a scan that the Ansible role has made

    @property
    def only_scans(self) -> bool:
        return self in (Mode.DRIFT, Mode.IMPORT)

    @property
    def remediates(self) -> bool:
        return self in (Mode.AGENTS, Mode.NO_MODEL)


class Standard(StrEnum):
    """Whose requirements a host is counted by. It follows from the profile of its last scan."""

    STIG = "STIG"
    CIS = "CIS"

    @classmethod
    def of_profile(cls, name: str) -> "Standard":
        return cls.CIS if name.partition("_")[0] == "cis" else cls.STIG


class RunStatus(StrEnum):
    """Whether a run is going on, and how it ended."""

    RUNNING = "running"
    CRASHED = "crashed"  # never stored: the run's process is gone, and it has no end
    COMPLETE = "complete"
    STOPPED = "stopped"
    FAILED = "failed"


class Ending(StrEnum):
    """How an iteration of the loop ended. One with several scripts has an ending for each."""

    KEPT = "kept"
    REVERTED = "reverted"
    FAILED = "failed"
    DEFERRED = "deferred"
    ABANDONED = "abandoned"
    UNRESTORED = "unrestored"
    UNDONE = "undone"
    OPEN = "open"


class Activity(StrEnum):
    """What a run spends its time on."""

    MODEL = "model"
    REHEARSAL = "rehearsal"
    FIXES = "fixes"
    FULL_SCANS = "full scans"
    CHECKS = "checks of changes"
    PROBES = "probes"
    CHECKPOINTS = "checkpoints"
    RESTORES = "restores"
    REBOOTS = "reboots"
