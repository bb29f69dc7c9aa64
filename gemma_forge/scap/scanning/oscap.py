"""Build the `oscap` commands, and run them on the target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemma_forge import text
from gemma_forge.protocol.link import Link
from gemma_forge.protocol.messages.session import Completed, RunCommands
from gemma_forge.scap.scanning.results import ScanError

SCAN_SECONDS = 3600  # some rules walk every local disk
RESULTS = "results.xml"
ARF = "arf.xml"
FIXES = "fixes.sh"
EVIDENCE = ("--results-arf", ARF, "--thin-results")  # full results would quote secret files
_SCANNED = (0, 2)  # oscap exits with 2 if any rule fails
_TAILORING = "tailoring.xml"


@dataclass(frozen=True)
class OscapCommand:
    """One `oscap` command line, with the files that are sent along for it."""

    argv: Sequence[str]
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    by_hand: str = ""  # how a person would run the same


@dataclass(frozen=True)
class ScanContent:
    """The content, the profile and the tailoring with which to scan."""

    path: str
    profile: str
    tailoring: bytes | None = None
    data: bytes | None = None  # content that the host lacks, and that is sent along as `path`

    def sent_as(self, name: str, data: bytes) -> "ScanContent":
        """Return this source with other content, which is sent to the host under this name."""
        return replace(self, path=name, data=data)

    def command(self, *words: str) -> OscapCommand:
        """Build an `oscap xccdf` command with these words, for this source."""
        argv = ["oscap", "xccdf", *words, "--skip-validation", "--profile", self.profile]
        inputs = {self.path: self.data} if self.data else {}
        if self.tailoring:
            argv += ["--tailoring-file", _TAILORING]
            inputs[_TAILORING] = self.tailoring
        by_hand = f"oscap xccdf eval --profile '{self.profile}' {self.path}"
        return OscapCommand([*argv, self.path], inputs, by_hand)

    def evaluation(self, *options: str) -> OscapCommand:
        """Build the command that scans with this source."""
        return self.command("eval", "--results", RESULTS, *options)


def named(full_ids: Iterable[str]) -> list[str]:
    """Return the options that limit a scan to these rules."""
    return [word for full_id in full_ids for word in ("--rule", full_id)]


async def run(host: Link, commands: Sequence[OscapCommand], seconds: float) -> list[Completed]:
    """Run the commands at the same time, and fetch the files that they write."""
    inputs = {name: data for command in commands for name, data in command.inputs.items()}
    outputs = [RESULTS, ARF, "*.result.xml", FIXES]
    return list(await host.ask(RunCommands([c.argv for c in commands], seconds, inputs, outputs)))


async def evaluate(host: Link, commands: Sequence[OscapCommand], lanes: int) -> list[Completed]:
    """Run scans, at most `lanes` of them at a time. Raise `ScanError` if one gives no results."""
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
    """Return what a command wrote to standard error, as one short line."""
    return text.shorten(" ".join(done.stderr.split()), 120)
