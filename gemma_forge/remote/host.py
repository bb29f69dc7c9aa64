"""The controller's client for one host.

`await host.ask(request)` sends any request of `protocol/messages/`. The few other methods only fill
a request in from the settings or from a rule's spec.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self, cast

from gemma_forge.protocol import script_inputs
from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import Reply, Request
from gemma_forge.protocol.messages.changes import (
    FixResult,
    RestoreCheckpoint,
    RunFix,
)
from gemma_forge.protocol.messages.inspection import (
    CheckEnforcement,
    Enforcement,
    PendingReload,
)
from gemma_forge.protocol.messages.probing import (
    FutureFaults,
    PredictFaults,
)
from gemma_forge.protocol.messages.session import (
    ClaimAnswer,
    ClaimHost,
    Completed,
    RunCommands,
)
from gemma_forge.protocol.messages.undo import (
    HeldFix,
    PreviewUndo,
    UndoPreview,
    UndoSelection,
)
from gemma_forge.protocol.rule_spec import RuleSpec
from gemma_forge.remote.ssh import Account
from gemma_forge.remote.ssh_link import SshLink, Transport
from gemma_forge.settings import Settings

FRESH_SECONDS = 3  # how long a prediction of faults is reused, unless we change the host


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
        self.settings = settings
        self.open_ports = open_ports
        self.secrets = secrets or {}
        self._transport = transport or SshLink(Account(settings))
        self._predicted: dict[str, tuple[float, FutureFaults]] = {}  # by the request's repr
        self.account = self._transport.account
        self.boot = ""  # the kernel's id for this boot, known once the host is claimed
        self.is_connected = False  # whether the helper has ever started

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Log in and start the helper."""
        await self._transport.open()
        self.is_connected = True

    async def close(self) -> None:
        """End the helper, which restores a change that it has left without a verdict."""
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
        """Reuse the last prediction while it is fresh. Predicting takes the host long."""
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
            for name, one in self.secrets.items()
            if script_inputs.begins_with(fix.script, name)
        }
        return replace(fix, secret_files=own)

    async def try_claim(self) -> ClaimAnswer:
        """Ask for the claim once. `claiming` has the ways to wait for it."""
        lease, app_data = self.settings.watchdog_seconds, self.settings.app_data
        return await self.ask(ClaimHost(lease, app_data, self._content))

    async def preview_undo(
        self, selections: Mapping[str, UndoSelection], held: Sequence[HeldFix]
    ) -> UndoPreview:
        return await self.ask(PreviewUndo(selections, held, self.settings.app_data, self._content))

    @property
    def _content(self) -> list[str]:
        return [self.settings.content] if self.settings.content else []

    async def run(
        self, argv: Sequence[str], seconds: float, outputs: Sequence[str] = ()
    ) -> Completed:
        """Run one command as root, and bring back the files that match `outputs`."""
        [completed] = await self.ask(RunCommands([argv], seconds, outputs=outputs))
        return completed

    async def run_fix(
        self, script: str, source: FixSource, spec: RuleSpec | None = None
    ) -> FixResult:
        """Run a fix under the open checkpoint, within the time that the settings allow."""
        return await self.ask(RunFix(script, source, spec, self.settings.fix_seconds))

    async def enforcement(
        self, specs: Mapping[str, RuleSpec], unloaded: Iterable[PendingReload]
    ) -> dict[str, Enforcement]:
        """Tell by rule whether its program uses its settings, where a reader can tell."""
        expected = {rule_id: spec.wanted for rule_id, spec in specs.items() if spec.wanted}
        return dict(await self.ask(CheckEnforcement(expected, list(unloaded))))
