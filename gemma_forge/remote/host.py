"""The controller's client for one host."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self, cast

from gemma_forge import text
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.protocol import script_inputs
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import ConnectionLostError, HelperError, Reply, Request
from gemma_forge.protocol.messages.boot import GuardBoot, RebootHost, RebootToGoodEntry
from gemma_forge.protocol.messages.changes import (
    ChangeMetadata,
    Differences,
    FixResult,
    ForgetNotices,
    KeepChange,
    ListNotices,
    Notice,
    ReadChangedFiles,
    ReadDifferences,
    RestoreCheckpoint,
    RestoreFixes,
    RunFix,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.inspection import (
    CheckEnforcement,
    Enforcement,
    FindUnreachable,
    FoundLine,
    Inspect,
    ListUnpackagedFiles,
    PendingReload,
    ReadRuleLines,
    ReadSiteFacts,
    RuleLines,
    Search,
    SiteFacts,
    Topic,
)
from gemma_forge.protocol.messages.probing import (
    FutureFaults,
    LoadConfiguration,
    PredictFaults,
    ReadPasswordAge,
    ReadUnits,
    RestartUnit,
    UnitStatus,
)
from gemma_forge.protocol.messages.session import (
    Access,
    Capacity,
    CheckReadiness,
    ClaimAnswer,
    ClaimHost,
    Completed,
    HasUnrestoredChange,
    Identity,
    ReadCapacity,
    ReadIdentity,
    Readiness,
    RunCommands,
    TryPassword,
)
from gemma_forge.protocol.messages.undo import (
    HeldFix,
    Kept,
    ListKept,
    PreviewUndo,
    UndoFixes,
    UndoPreview,
    UndoSelection,
)
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.remote.diffs import FileDiff
from gemma_forge.remote.ssh import Account
from gemma_forge.remote.ssh_link import SshLink, Transport
from gemma_forge.settings import Settings

BUSY_SECONDS = 6  # a controller that has just died still looks alive
RECOVERY_SECONDS = 240  # on top of the lease
QUICK_SECONDS = 20
FRESH_SECONDS = 3  # how long a prediction of faults is reused, unless we change the host
BY_HAND = (
    "As root on the host, run `python3 /var/lib/gemma-forge/helper.pyz restore` to go back to the "
    "checkpoint, or the same with `keep` to accept the host as it is."
)


class Host:
    """A `Link` to the target, which is connected inside `async with`."""

    def __init__(
        self,
        settings: Settings,
        open_ports: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        transport: Transport | None = None,
    ) -> None:
        """`open_ports` and `secrets` are the site file's."""
        self._settings = settings
        self.open_ports = open_ports
        self.fix_seconds = settings.fix_seconds
        self.boot_seconds = settings.boot_seconds
        self._secrets = secrets or {}
        self._transport = transport or SshLink(Account(settings))
        self._predicted: dict[str, tuple[float, FutureFaults]] = {}  # by the request's repr
        self.account = self._transport.account
        self.boot = ""  # the kernel's id for this boot, known once the host is claimed
        self.is_connected = False

    async def __aenter__(self) -> Self:
        await self._transport.open()
        self.is_connected = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def ask(self, request: Request[Reply]) -> Reply:
        """Send a request, and return its redacted reply."""
        if request.changes_host:
            self._predicted.clear()
        if isinstance(request, PredictFaults):
            return cast(Reply, await self._recent_prediction(request))
        if isinstance(request, RunFix):
            return cast(Reply, await self._transport.ask(self._with_secrets(request)))
        reply = await self._transport.ask(request)
        if isinstance(reply, ClaimAnswer):
            self.boot = reply.boot
        if isinstance(request, RestoreCheckpoint):
            self.account.host_was_restored()
        return reply

    async def _recent_prediction(self, request: PredictFaults) -> FutureFaults:
        """Reuse the last prediction while it is fresh. It is slow, and asked for twice a change."""
        if known := self._predicted.get(repr(request)):
            made, faults = known
            if time.monotonic() - made < FRESH_SECONDS:
                return faults
        faults = await self._transport.ask(request)
        self._predicted[repr(request)] = time.monotonic(), faults
        return faults

    def _with_secrets(self, fix: RunFix) -> RunFix:
        """Give a secret to the fix that begins by assigning its name, unless a model wrote it."""
        if fix.source.is_by_model:
            return fix
        own = {
            name: one
            for name, one in self._secrets.items()
            if script_inputs.begins_with(fix.script, name)
        }
        return replace(fix, secret_files=own)

    async def claim(self, say: Callable[[str], None], *, resuming: bool = False) -> None:
        """Become the only run that may change this host, and settle what the last one left."""
        began, told = time.monotonic(), False
        while (claim := await self._ask_for_claim()).access is not Access.MINE:
            patience = BUSY_SECONDS if claim.access is Access.BUSY else self._time_to_recover
            if time.monotonic() - began > patience:
                raise ForgeError(
                    f"Another gemma-forge run is working on {self.account.name}.",
                    "Wait until it ends.",
                )
            if claim.access is Access.SETTLING and not told:
                say("An earlier run has gone silent. Waiting until the host has settled.")
                told = True
            await asyncio.sleep(1)
        if not claim.change_open:
            return
        # With no watchdog it may be weeks old, and a restore would undo those weeks.
        if claim.unrestored or not (claim.watched or resuming):
            raise HostNeedsPersonError(
                f"An earlier run left a change open on {self.account.name}.", BY_HAND
            )
        say("An earlier run left a change open. Restoring its checkpoint.")
        await self.restore()

    async def claim_to_read(self) -> None:
        """For a scan, which must not see a change that has no verdict, and restores none."""
        began = time.monotonic()
        while (claim := await self._ask_for_claim()).access is not Access.MINE or claim.change_open:
            if time.monotonic() - began > BUSY_SECONDS:
                raise ForgeError(
                    f"Another gemma-forge run is working on {self.account.name}, or has left a "
                    "change open.",
                    "Wait until it ends, or go on with `remediate --resume`.",
                )
            await asyncio.sleep(1)

    async def reconnect(self, *, after_boot: str | None = None) -> ClaimAnswer:
        """Wait until the host lets us in again, which may take its watchdog."""
        seconds = self._time_to_recover + (self._time_to_boot if after_boot else 0)
        began = password_tried = time.monotonic()
        while time.monotonic() - began < seconds:
            await self._transport.close()
            if time.monotonic() - password_tried > self._settings.watchdog_seconds:
                self.account.host_was_restored()
                password_tried = time.monotonic()
            with contextlib.suppress(ForgeError):
                await self._transport.open()
                claim = await self._ask_for_claim()
                if claim.access is Access.MINE and claim.boot != after_boot:
                    return claim
            await asyncio.sleep(2)
        raise HostNeedsPersonError(
            f"The connection to {self.account.name} was lost during a change, and did not come "
            f"back within {seconds} s.",
            f"Use the host's console. {BY_HAND}",
        )

    @property
    def _time_to_recover(self) -> int:
        return self._settings.watchdog_seconds + RECOVERY_SECONDS

    @property
    def _time_to_boot(self) -> int:
        """A trial may use its deadline twice, before and after the initramfs. Two boots follow."""
        return 4 * self._settings.boot_seconds

    @property
    def _content(self) -> list[str]:
        return [self._settings.content] if self._settings.content else []

    async def _ask_for_claim(self) -> ClaimAnswer:
        settings = self._settings
        return await self.ask(
            ClaimHost(settings.watchdog_seconds, settings.app_data, self._content)
        )

    async def run(
        self,
        argv: Sequence[str],
        seconds: float,
        inputs: Mapping[str, bytes] | None = None,
        outputs: Sequence[str] = (),
    ) -> Completed:
        """Run one command as root. See `RunCommands`."""
        [completed] = await self.ask(RunCommands([argv], seconds, inputs or {}, outputs))
        return completed

    async def run_together(
        self,
        argvs: Sequence[Sequence[str]],
        seconds: float,
        inputs: Mapping[str, bytes] | None = None,
        outputs: Sequence[str] = (),
    ) -> list[Completed]:
        return list(await self.ask(RunCommands(argvs, seconds, inputs or {}, outputs)))

    async def identity(self) -> Identity:
        return await self.ask(ReadIdentity())

    async def capacity(self) -> Capacity:
        return await self.ask(ReadCapacity())

    async def readiness(self) -> Readiness:
        return await self.ask(CheckReadiness(self._settings.app_data))

    async def run_fix(
        self, script: str, source: FixSource, demand: RuleSpec | None = None
    ) -> FixResult:
        return await self.ask(RunFix(script, source, demand, self._settings.fix_seconds))

    async def enforcement(
        self, specs: Mapping[str, RuleSpec], unloaded: Iterable[PendingReload]
    ) -> dict[str, Enforcement]:
        """Tell by rule whether its program uses its settings, where a reader can tell."""
        expected = {rule_id: spec.wanted for rule_id, spec in specs.items() if spec.wanted}
        return dict(await self.ask(CheckEnforcement(expected, list(unloaded))))

    async def rule_lines(self, places: Mapping[str, Sequence[str]]) -> dict[str, RuleLines]:
        return dict(await self.ask(ReadRuleLines(places)))

    async def site_facts(self) -> SiteFacts:
        return await self.ask(ReadSiteFacts())

    async def unpackaged_files(self) -> list[str]:
        return list(await self.ask(ListUnpackagedFiles(self._settings.app_units)))

    async def unreachable(self, servers: Sequence[tuple[str, int, str]]) -> list[str]:
        return list(await self.ask(FindUnreachable(servers)))

    async def outputs_of(self, commands: Sequence[str]) -> list[str]:
        done = await self.run_together([["bash", "-c", one] for one in commands], QUICK_SECONDS)
        return [one.output for one in done]

    async def prove_password(self) -> None:
        """Through PAM, for a host on which sudo asks nobody for one."""
        await self.account.offer_password(lambda password: self.ask(TryPassword(password)))

    async def inspect(self, what: Topic, name: str) -> str:
        return (await self.ask(Inspect(what, name))).output

    async def search(self, path: str, words: str) -> list[FoundLine]:
        return list(await self.ask(Search(path, words)))

    async def units(self) -> Mapping[str, UnitStatus]:
        return await self.ask(ReadUnits())

    async def load_configuration(self, changed_paths: Sequence[str]) -> None:
        await self.ask(LoadConfiguration(changed_paths))

    async def start_anew(self, unit: str) -> bool:
        return await self.ask(RestartUnit(unit))

    async def has_unrestored_change(self) -> bool:
        return await self.ask(HasUnrestoredChange())

    async def password_age(self) -> int | None:
        return await self.ask(ReadPasswordAge())

    async def checkpoint(self, reboot_after: Sequence[Kept] = ()) -> None:
        await self.ask(TakeCheckpoint([kept.name for kept in reboot_after]))

    async def differences(self) -> Differences:
        return await self.ask(ReadDifferences())

    async def diffs(self, paths: Sequence[str]) -> tuple[FileDiff, ...]:
        return tuple(map(FileDiff.of, await self.ask(ReadChangedFiles(paths))))

    async def take_out(self, scripts: Sequence[str]) -> bool:
        with contextlib.suppress(HelperError):
            return await self.ask(RestoreFixes(scripts))
        return False

    async def restore(self) -> None:
        """Go back to the checkpoint, if one is still open, and verify that."""
        try:
            left = await self.ask(RestoreCheckpoint())
        except HelperError as error:
            raise HostNeedsPersonError(f"The restore failed. {error.cause}", BY_HAND) from error
        if left:
            raise HostNeedsPersonError(
                f"The checkpoint could not be restored whole. Still different: "
                f"{text.some(left, 20)}.",
                BY_HAND,
            )

    async def restore_when_reachable(self, say: Callable[[str], None]) -> None:
        for _ in range(3):  # a restore of the network may itself drop the line
            with contextlib.suppress(ConnectionLostError):
                return await self.restore()
            say("The connection is lost. Waiting for the host, which restores itself.")
            await self.reconnect()
        raise HostNeedsPersonError(
            f"The connection to {self.account.name} is lost at each restore.", BY_HAND
        )

    async def keep(self, *labels: ChangeMetadata) -> None:
        await self.ask(KeepChange(labels))

    async def kept(self) -> list[Kept]:
        return list(await self.ask(ListKept()))

    async def notices(self) -> list[Notice]:
        return list(await self.ask(ListNotices()))

    async def forget_notices(self) -> None:
        await self.ask(ForgetNotices())

    async def preview_undo(
        self, selections: Mapping[str, UndoSelection], held: Sequence[HeldFix]
    ) -> UndoPreview:
        return await self.ask(PreviewUndo(selections, held, self._settings.app_data, self._content))

    async def take_back(
        self, selections: Mapping[str, UndoSelection]
    ) -> tuple[list[str], list[str]]:
        done = await self.ask(UndoFixes(selections))
        return list(done.conflicts), list(done.left)

    async def guard_boot(self) -> str | None:
        return await self.ask(GuardBoot(self._settings.boot_seconds))

    async def fall_back(self) -> None:
        """From a trial boot to the last good entry. `restore` must follow."""
        with contextlib.suppress(ConnectionLostError):
            await self.ask(RebootToGoodEntry())
        await self.reconnect(after_boot=self.boot)

    async def reboot(self) -> ClaimAnswer:
        boot = self.boot
        try:
            with contextlib.suppress(ConnectionLostError):
                await self.ask(RebootHost())
        except HelperError:
            await self.keep()  # or the watchdog would take the whole round back
            raise
        return await self.reconnect(after_boot=boot)
