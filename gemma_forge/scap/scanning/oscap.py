"""The `oscap` commands that run on the target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.protocol.messages.session import Completed
from gemma_forge.remote.host import Host
from gemma_forge.scap.scanning.results import ScanError

SCAN_SECONDS = 3600  # some rules walk every local disk
RESULTS = "results.xml"
ARF = "arf.xml"
FIXES = "fixes.sh"
EVIDENCE = ("--results-arf", ARF, "--thin-results")  # the full form quotes files, secrets too
_SCANNED = (0, 2)  # 2: at least one rule fails
_TAILORING = "tailoring.xml"


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    by_hand: str = ""  # how a person would run the same


@dataclass(frozen=True)
class Source:
    """Content to scan with."""

    path: str
    profile: str
    tailoring: bytes | None = None
    data: bytes | None = None  # sent along under that name, if the host does not have it

    def sent_as(self, name: str, data: bytes) -> "Source":
        return replace(self, path=name, data=data)

    def command(self, *words: str) -> Command:
        argv = ["oscap", "xccdf", *words, "--skip-validation", "--profile", self.profile]
        inputs = {self.path: self.data} if self.data else {}
        if self.tailoring:
            argv += ["--tailoring-file", _TAILORING]
            inputs[_TAILORING] = self.tailoring
        by_hand = f"oscap xccdf eval --profile '{self.profile}' {self.path}"
        return Command([*argv, self.path], inputs, by_hand)

    def evaluation(self, *options: str) -> Command:
        return self.command("eval", "--results", RESULTS, *options)


def named(full_ids: Iterable[str]) -> list[str]:
    return [word for full_id in full_ids for word in ("--rule", full_id)]


async def run(host: Host, commands: Sequence[Command], seconds: float) -> list[Completed]:
    """All at once."""
    inputs = {name: data for command in commands for name, data in command.inputs.items()}
    outputs = [RESULTS, ARF, "*.result.xml", FIXES]
    return await host.run_together([c.argv for c in commands], seconds, inputs, outputs)


async def evaluate(host: Host, commands: Sequence[Command], lanes: int) -> list[Completed]:
    """So many at once as there are lanes."""
    scans = []
    for first in range(0, len(commands), lanes):
        scans += await run(host, commands[first : first + lanes], SCAN_SECONDS)
    for command, scan in zip(commands, scans, strict=True):
        if scan.status not in _SCANNED or RESULTS not in scan.files:
            raise ScanError(
                f"The scan failed with exit status {scan.status}: {complaint(scan)}",
                f"Try `{command.by_hand}` on the target.",
            )
    return scans


def complaint(done: Completed) -> str:
    return text.shorten(" ".join(done.stderr.split()), 120)
