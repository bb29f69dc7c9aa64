"""What all kinds of workload share: the host's facts, an attempt's result, and a few helpers."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import CommandOutput
from gemma_forge.on_host.system.ports import ListeningSocket
from gemma_forge.on_host.twin.network import Interface
from gemma_forge.on_host.twin.workloads.job_definition import JobDefinition
from gemma_forge.on_host.twin.workloads.outputs import Output, spoiled_output
from gemma_forge.protocol.faults import Fault
from gemma_forge.protocol.messages.twin import TwinSettings

NO_LIMIT = 86400.0  # the keeper holds each attempt to its time limit
NEVER_RUN = Fault("is listed under `never_run`")

_ERROR = re.compile(
    r"permission denied|not permitted|not allowed|access denied|no such file|not found"
    r"|not available|refused|read-only file system|cannot|can't|could not|couldn't|unable to"
    r"|\bfail(?:ed|ure)\b|\bfatal\b|\berror\b|\btraceback\b",
    re.IGNORECASE,
)
_QUOTED_CHARACTERS = 400
_IDLE_SHARE = 0.25  # of one core


@dataclass(frozen=True)
class HostFacts:
    """What the running host does, which its files alone do not tell."""

    settings: TwinSettings
    account: str  # the one that gemma-forge logs in with
    running: tuple[str, ...]  # units
    started_by_hand: tuple[str, ...]  # of those, the ones that no boot would start
    sockets: tuple[ListeningSocket, ...]
    interfaces: tuple[Interface, ...]


@dataclass(frozen=True)
class Observation:
    """How one attempt at a workload went."""

    fault: Fault | None = None
    # Signs of a failure that the workload does not admit to:
    status: int = 0  # of a command whose failure is no fault, such as a key's forced command
    errors: Mapping[str, str] = field(default_factory=dict)  # printed lines, by their telling words
    outputs: Mapping[str, Output] = field(default_factory=dict)  # files that it wrote
    definition: JobDefinition | None = None
    variables: frozenset[str] = frozenset()  # those that a login got from its key

    def regression_from(self, baseline: Observation) -> Fault | None:
        """Tell in what way this went worse than the baseline, if it did."""
        if self.fault:
            return self.fault
        new = [line for words, line in self.errors.items() if words not in baseline.errors]
        if self.status not in (0, baseline.status):
            return Fault(f"ends with status {self.status}", quote=" ".join(new[:1]))
        if new:
            return Fault("prints an error", quote=new[0])
        if lost := baseline.variables - self.variables:
            return Fault(f"no longer gets the variable {min(lost)}")
        return self._lost_by_an_edit(baseline) or spoiled_output(baseline.outputs, self.outputs)

    def _lost_by_an_edit(self, baseline: Observation) -> Fault | None:
        """Tell what a job no longer does, if its commands or scripts were edited."""
        now, was = self.definition, baseline.definition
        if not (now and was) or now.digest == was.digest:
            return None
        if baseline.outputs and self.outputs.keys().isdisjoint(baseline.outputs):
            paths = [output.path for output in baseline.outputs.values()]
            paths.sort(key=lambda path: path.startswith("/var/lib/"))  # a service's own come last
            return Fault(f"no longer writes {paths[0]}")
        dropped = now.dropped_since(was)
        return Fault(f"no longer runs {dropped}") if dropped else None


def observed(done: CommandOutput) -> Observation:
    """Judge a command by its exit status, and note the errors that it printed."""
    if done.status:
        printed = done.stderr.strip() or done.stdout
        return Observation(Fault(f"ends with status {done.status}", quote=telling(printed)))
    return Observation(errors=errors_in(done.stderr))


def errors_in(printed: str) -> dict[str, str]:
    """Map the words of each kind of error to its first line. The rest of a line may vary."""
    found: dict[str, str] = {}
    for line in printed.splitlines():
        for words in _ERROR.findall(line):
            found.setdefault(words.lower(), _quotable(line))
    return found


def telling(printed: str) -> str:
    """Return the lines of an output that best tell why something failed: errors, or the last."""
    lines = [_quotable(line) for line in printed.splitlines() if line.strip()]
    chosen = [line for line in lines if _ERROR.search(line)][-2:] or lines[-2:]
    return " ".join(dict.fromkeys(chosen))


def _quotable(line: str) -> str:
    """Return a line whole or not at all. A cut could hide a secret from the redaction."""
    return line.strip() if len(line) <= _QUOTED_CHARACTERS else "[a very long line]"


def script_file(script: str) -> str:
    """Write a script to the twin's /run, so that its text is on no command line."""
    with tempfile.NamedTemporaryFile(
        "w", dir="/run", prefix="job-", delete=False, errors="surrogateescape"
    ) as file:
        file.write(script)
    return file.name


def is_idle(seconds: float) -> bool:
    """Watch the twin for this long, and tell whether its processes did next to nothing."""
    before = _processor_seconds()
    time.sleep(seconds)
    return _processor_seconds() - before < _IDLE_SHARE * seconds


def wait_until_idle(most_seconds: float) -> None:
    deadline = time.monotonic() + most_seconds
    while not is_idle(0.1) and time.monotonic() < deadline:
        pass


def _processor_seconds() -> float:
    return int(files.text_of("/sys/fs/cgroup/cpu.stat").split()[1]) / 1e6  # usage_usec
