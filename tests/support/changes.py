"""Changes on a lab, made through the product's own host and probes, with no scan."""

import asyncio
import contextlib
from pathlib import Path

from gemma_forge.protocol.fix import FixSource
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.changes import (
    ChangeMetadata,
    KeepChange,
    KeptFix,
    ReadDifferences,
    TakeCheckpoint,
)
from gemma_forge.protocol.messages.undo import ListKept
from gemma_forge.record.store import Record
from gemma_forge.remediation.reboot.rebooter import Rebooter
from gemma_forge.remote import claiming, restoring
from gemma_forge.remote.probes import prober_for
from gemma_forge.run.connection import open_host
from gemma_forge.settings import load_settings

RUN = "20260101-000000-aaaa"


async def keep(*changes):
    """Keeps these changes unchecked, as the run `RUN`. Each holds its scripts by rule."""
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        for number, scripts in enumerate(changes, 1):
            await host.ask(TakeCheckpoint())
            for script in scripts.values():
                done = await host.run_fix(script, FixSource.VENDOR)
                assert done.status == 0, done.output
            fixes = [KeptFix(change=number, rule_ids=(r,), script=s) for r, s in scripts.items()]
            await host.ask(KeepChange([ChangeMetadata(run_id=RUN, boot=host.boot, fixes=fixes)]))


async def harm_of(*changes):
    """What the probes say of each change, which is a list of fixes. Each is taken back."""
    found, settings = [], load_settings()
    async with open_host(settings) as host:
        prober = prober_for(host, settings)
        await claiming.claim(host, print)
        for fixes in changes:
            await prober.remember()
            await host.ask(TakeCheckpoint())
            for fix in fixes:
                await host.run_fix(fix, FixSource.VENDOR)
            await host.ask(ReadDifferences())
            found.append((await prober.check()).harm or "")
            await restoring.restore(host)
    return found


async def reboot_after(fix, listener=lambda *_: None):
    """Keeps the fix unchecked, as if no probe could see its fault. Returns the reboot's fault."""
    settings, record = load_settings(), Record(Path("state"), listener)
    async with open_host(settings) as host:
        prober = prober_for(host, settings)
        await claiming.claim(host, print)
        await prober.remember()
        await host.ask(TakeCheckpoint())
        done = await host.run_fix(fix, FixSource.VENDOR)
        assert done.status == 0, done.output
        fixes = (KeptFix(change=1, rule_ids=("any",), script=fix),)
        await host.ask(
            KeepChange([ChangeMetadata(run_id=record.run_id, boot=host.boot, fixes=fixes)])
        )
        failure = await Rebooter(host, prober, record).reboot((await host.ask(ListKept()))[-1:])
        return failure and failure.fault


async def restored_after(fix, is_denied=None):
    """With no probe, since the helper may be unable to look at the host after that fix."""
    async with open_host(load_settings()) as host:
        await claiming.claim(host, print)
        await host.ask(TakeCheckpoint())
        with contextlib.suppress(HelperError):
            await host.run_fix(fix, FixSource.VENDOR)
        assert not is_denied or await asyncio.to_thread(is_denied)
        await restoring.restore_when_reachable(host, print)
