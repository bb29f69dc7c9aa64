"""What can be asked of the target. Text that the host prints leaves here without its secrets."""

import asyncio
import base64
import contextlib
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, Self

from gemma_forge import text
from gemma_forge.errors import ForgeError, HostNeedsPersonError
from gemma_forge.on_host.inspection.in_force import Enforcement, PendingReload, SettingStatus
from gemma_forge.protocol.faults import Units
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.protocol.undo_obstacles import HeldFix
from gemma_forge.remote.channel import Channel, ConnectionLostError, HelperError
from gemma_forge.remote.diffs import Edit, FileDiff
from gemma_forge.remote.identity import Identity
from gemma_forge.remote.replies import (
    Capacity,
    ChangeMetadata,
    ClaimAnswer,
    Completed,
    Differences,
    FoundLine,
    FutureFaults,
    Kept,
    Notice,
    Readiness,
    RuleLines,
    Share,
    SideEffect,
    SiteFacts,
)
from gemma_forge.remote.ssh import Account
from gemma_forge.remote.undo_preview import UndoPreview
from gemma_forge.settings import Settings

VENDOR_FIX_SECONDS = 600  # building the AIDE database is the slowest
SCRIPT_SECONDS = 120
CHECKPOINT_SECONDS = 1800
BUSY_SECONDS = 6  # a controller that has just died still looks alive
RECOVERY_SECONDS = 240  # on top of the lease
BOOT_SECONDS = 600
QUICK_SECONDS = 20
GRACE_SECONDS = 60  # on top of a limit that the host enforces itself
FRESH_SECONDS = 3  # for so long an outlook holds, unless we change the host
BY_HAND = (
    "As root on the host, run `python3 /var/lib/gemma-forge/helper.pyz restore` to go back to the "
    "checkpoint, or the same with `keep` to accept the host as it is."
)

Fact = Literal["file", "unit", "package", "journal", "ports"]


class Host:
    _channel: Channel

    def __init__(
        self,
        settings: Settings,
        open_ports: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> None:
        """A fix that begins with a secret's name gets that as a file beside it."""
        self._open_ports = open_ports
        self._secrets = secrets or {}
        self.account = Account(settings)
        self.boot = ""  # the kernel's id for this boot, known once the host is claimed
        self.is_connected = False
        self._settings = settings
        self._outlook: tuple[float, FutureFaults] | None = None

    async def __aenter__(self) -> Self:
        self._channel = await Channel.open(self.account)
        self.is_connected = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def claim(self, say: Callable[[str], None], *, resuming: bool = False) -> None:
        """Become the only run that may change this host, and settle what the last one left."""
        began, told = time.monotonic(), False
        while (claim := await self._ask_for_claim()).access != "mine":
            patience = BUSY_SECONDS if claim.access == "busy" else self._time_to_recover
            if time.monotonic() - began > patience:
                raise ForgeError(
                    f"Another gemma-forge run is working on {self.account.name}.",
                    "Wait until it ends.",
                )
            if claim.access == "settling" and not told:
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
        while (claim := await self._ask_for_claim()).access != "mine" or claim.change_open:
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
            await self._channel.close()
            if time.monotonic() - password_tried > self._settings.watchdog_seconds:
                self.account.host_was_restored()
                password_tried = time.monotonic()
            with contextlib.suppress(ForgeError):
                self._channel = await Channel.open(self.account)
                claim = await self._ask_for_claim()
                if claim.access == "mine" and claim.boot != after_boot:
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
    def _places(self) -> dict[str, object]:
        """The settings that decide how much of a fix's work in each place is taken back."""
        content = [self._settings.content] if self._settings.content else []
        return {"app_data": self._settings.app_data, "content": content}

    async def _ask_for_claim(self) -> ClaimAnswer:
        terms = {"lease": self._settings.watchdog_seconds, **self._places}
        claim = ClaimAnswer(**await self._channel.ask("claim", BOOT_SECONDS, **terms))
        self.boot, self._outlook = claim.boot, None
        return claim

    async def run(
        self,
        argv: Sequence[str],
        seconds: float,
        inputs: Mapping[str, bytes] | None = None,
        outputs: Sequence[str] = (),
    ) -> Completed:
        """As root, in a scratch folder that holds `inputs`; `outputs` are globs to bring back."""
        return (await self.run_together([argv], seconds, inputs, outputs))[0]

    async def run_together(
        self,
        argvs: Sequence[Sequence[str]],
        seconds: float,
        inputs: Mapping[str, bytes] | None = None,
        outputs: Sequence[str] = (),
    ) -> list[Completed]:
        replies = await self._channel.ask(
            "run_together",
            seconds + GRACE_SECONDS,
            argvs=argvs,
            seconds=seconds,
            inputs={name: base64.b64encode(data).decode() for name, data in (inputs or {}).items()},
            outputs=list(outputs),
        )
        return list(map(self._completed, replies))

    async def identity(self) -> Identity:
        return Identity(**await self._channel.ask("identity", GRACE_SECONDS))

    async def capacity(self) -> Capacity:
        return Capacity(**await self._channel.ask("capacity", GRACE_SECONDS))

    async def readiness(self) -> Readiness:
        data = self._settings.app_data
        return Readiness(**await self._channel.ask("readiness", CHECKPOINT_SECONDS, app_data=data))

    async def run_fix(
        self,
        script: str,
        source: FixSource,
        demand: RuleSpec | None = None,
    ) -> Completed:
        encoded = base64.b64encode(script.encode()).decode()
        seconds = self._settings.fix_seconds or (
            VENDOR_FIX_SECONDS if source.is_packaged else SCRIPT_SECONDS
        )
        limit = seconds + 3 * GRACE_SECONDS
        terms = {"source": source.value, "demand": demand and asdict(demand)}
        beside = {n: secret for n, secret in self._secrets.items() if script.startswith(f"{n}=")}
        reply = await self._alter(
            "run_fix",
            limit,
            beside=None if source.is_by_model else beside,
            script=encoded,
            seconds=seconds,
            **terms,
        )
        return self._completed(reply)

    async def enforcement(
        self, demands: Mapping[str, RuleSpec], unloaded: Iterable[PendingReload]
    ) -> dict[str, Enforcement]:
        """By rule, whether its program uses its setting, where a reader can tell."""
        rules = {
            r: list(map(asdict, demand.wanted)) for r, demand in demands.items() if demand.wanted
        }
        found = await self._channel.ask(
            "enforcement", CHECKPOINT_SECONDS, rules=rules, unloaded=list(unloaded)
        )
        return {
            r: Enforcement(SettingStatus(one["force"]), self._told(one["reason"]))
            for r, one in found.items()
        }

    async def rule_lines(self, places: Mapping[str, Sequence[str]]) -> dict[str, RuleLines]:
        found = await self._channel.ask("rule_lines", CHECKPOINT_SECONDS, places=places)
        return {path: RuleLines.of(one, self._told) for path, one in found.items()}

    async def site_facts(self) -> SiteFacts:
        found = await self._channel.ask("site_facts", 3 * GRACE_SECONDS)
        return SiteFacts(**text.each_string(found, text.printable))

    async def unpackaged_files(self) -> list[str]:
        """The code that services and jobs need, and that no package has brought."""
        units = self._settings.app_units
        found = await self._channel.ask("unpackaged_files", CHECKPOINT_SECONDS, app_units=units)
        return list(map(text.printable, found))

    async def unreachable(self, servers: Sequence[tuple[str, int, str]]) -> list[str]:
        """Each is a host, a port, and `tcp` or `ntp`."""
        return list(await self._channel.ask("unreachable", 3 * GRACE_SECONDS, servers=servers))

    async def outputs_of(self, commands: Sequence[str]) -> list[str]:
        done = await self.run_together([["bash", "-c", one] for one in commands], QUICK_SECONDS)
        return [text.printable(one.output) for one in done]

    async def prove_password(self) -> None:
        """Through PAM, for a host on which sudo asks nobody for one."""

        async def is_accepted(word: str) -> bool:
            return bool(await self._channel.ask("accepts_password", GRACE_SECONDS, word=word))

        await self.account.offer_password(is_accepted)

    def _told(self, words: str) -> str:
        return text.printable(self.account.redact(words))

    async def _alter(self, op: str, limit: float, **arguments: object) -> Any:
        self._outlook = None
        return await self._channel.ask(op, limit, **arguments)

    def _completed(self, reply: dict[str, Any]) -> Completed:
        return Completed(
            reply["status"],
            self.account.redact(reply["stdout"]),
            self.account.redact(reply["stderr"]),
            {name: zlib.decompress(base64.b64decode(z)) for name, z in reply["files"].items()},
            tuple(reply.get("touched", ())),
            self._diffs(reply.get("edits", ())),
            tuple(
                SideEffect(**e) for e in text.each_string(reply.get("side_effects", []), self._told)
            ),
            tuple(map(tuple, reply.get("unloaded", ()))),
        )

    async def inspect(self, what: Fact, name: str) -> str:
        facts = await self._channel.ask("inspect", GRACE_SECONDS, what=what, name=name)
        return self.account.redact(facts)

    async def search(self, path: str, words: str) -> list[FoundLine]:
        """A secret cannot be guessed at: a line counts only if it holds the words once redacted."""
        found = await self._channel.ask("search", GRACE_SECONDS, path=path, words=words)
        lines = (FoundLine(**line) for line in text.each_string(found, self._told))
        return [line for line in lines if words.lower() in line.text.lower()]

    async def units(self) -> Units:
        units: Units = await self._channel.ask("units", 3 * GRACE_SECONDS)
        return units

    async def outlook(self) -> FutureFaults:
        if self._outlook and time.monotonic() - self._outlook[0] < FRESH_SECONDS:
            return self._outlook[1]
        units = self._settings.app_units
        reply = await self._channel.ask(
            "outlook", CHECKPOINT_SECONDS, app_units=units, open_ports=self._open_ports
        )
        faults = {name: list(map(self.account.redact, f)) for name, f in reply["faults"].items()}
        self._outlook = time.monotonic(), FutureFaults(**reply | {"faults": faults})
        return self._outlook[1]

    async def load_configuration(self, changed_paths: Sequence[str]) -> None:
        """Reload the services that the probes go through, where they read one of these."""
        await self._alter("load_configuration", CHECKPOINT_SECONDS, paths=changed_paths)

    async def start_anew(self, unit: str) -> bool:
        """False if no boot would start the unit any more."""
        return bool(await self._alter("start_anew", CHECKPOINT_SECONDS, unit=unit))

    async def has_unrestored_change(self) -> bool:
        return bool(await self._channel.ask("has_unrestored_change", GRACE_SECONDS))

    async def password_age(self) -> int | None:
        days: int | None = await self._channel.ask("password_age", GRACE_SECONDS)
        return days

    async def checkpoint(self, reboot_after: Sequence[Kept] = ()) -> None:
        """Also arms the watchdog. A restore would take the `reboot_after` changes back too."""
        names = [kept.name for kept in reboot_after]
        await self._channel.ask("checkpoint", CHECKPOINT_SECONDS, reboot_after=names)

    async def differences(self) -> Differences:
        return Differences(**await self._channel.ask("differences", CHECKPOINT_SECONDS))

    async def diffs(self, paths: Sequence[str]) -> tuple[FileDiff, ...]:
        return self._diffs(await self._channel.ask("edits", GRACE_SECONDS, paths=paths))

    def _diffs(self, edits: Sequence[dict[str, Any]]) -> tuple[FileDiff, ...]:
        return tuple(FileDiff.of(Edit(**edit), self.account.redact) for edit in edits)

    async def take_out(self, scripts: Sequence[str]) -> bool:
        """Of the open change. False if it must start over to be rid of them."""
        with contextlib.suppress(HelperError):
            return bool(await self._alter("take_out", CHECKPOINT_SECONDS, scripts=scripts))
        return False

    async def restore(self) -> None:
        """Go back to the checkpoint, if one is still open, and verify that."""
        try:
            left = await self._alter("restore", CHECKPOINT_SECONDS)
        except HelperError as error:
            raise HostNeedsPersonError(f"The restore failed. {error.cause}", BY_HAND) from error
        self.account.host_was_restored()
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
        """Close the checkpoint. The fixes that a label lists can be taken back later."""
        listed = [label.model_dump() for label in labels]
        await self._channel.ask("keep", CHECKPOINT_SECONDS, labels=listed)

    async def kept(self) -> list[Kept]:
        """Oldest first."""
        return [Kept(**kept) for kept in await self._channel.ask("kept", CHECKPOINT_SECONDS)]

    async def notices(self) -> list[Notice]:
        listed = await self._channel.ask("notices", GRACE_SECONDS, forget=False)
        return [Notice(**notice) for notice in text.each_string(listed, text.printable)]

    async def forget_notices(self) -> None:
        await self._channel.ask("notices", GRACE_SECONDS, forget=True)

    async def preview_undo(
        self, shares: Mapping[str, Share], held: Sequence[HeldFix]
    ) -> UndoPreview:
        wanted = {name: asdict(share) for name, share in shares.items()}
        reply = await self._channel.ask(
            "preview_undo", CHECKPOINT_SECONDS, shares=wanted, held=held, **self._places
        )
        return UndoPreview(**reply)

    async def take_back(self, shares: Mapping[str, Share]) -> tuple[list[str], list[str]]:
        """Returns the settings with conflicting edits, which stop it, and what stayed different."""
        wanted = {name: asdict(share) for name, share in shares.items()}
        reply = await self._alter("take_back", CHECKPOINT_SECONDS, shares=wanted)
        return reply["edited"], reply["left"]

    async def guard_boot(self) -> str | None:
        """Under an open checkpoint. Returns why the next boot cannot be guarded, if so."""
        seconds = self._settings.boot_seconds
        why = await self._channel.ask("guard_boot", CHECKPOINT_SECONDS, seconds=seconds)
        return self._told(why) if why else None

    async def fall_back(self) -> None:
        """From a trial boot to the last good entry. `restore` must follow."""
        with contextlib.suppress(ConnectionLostError):
            await self._alter("fall_back", CHECKPOINT_SECONDS)
        await self.reconnect(after_boot=self.boot)

    async def reboot(self) -> ClaimAnswer:
        boot = self.boot
        try:
            with contextlib.suppress(ConnectionLostError):
                await self._channel.ask("reboot", GRACE_SECONDS)
        except HelperError:
            await self.keep()  # or the watchdog would take the whole round back
            raise
        return await self.reconnect(after_boot=boot)
