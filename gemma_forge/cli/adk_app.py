"""Run the loop under ADK's own page or prompt. Each message starts one rehearsal on a twin."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator
from pathlib import Path

from google.adk.agents import BaseAgent, InvocationContext
from google.adk.events import Event

import gemma_forge
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.views import progress_display
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.harness import adk_runner
from gemma_forge.harness.agents import text_event
from gemma_forge.record import events
from gemma_forge.record.enums import Mode
from gemma_forge.record.scope import Scope
from gemma_forge.record.store import RunSoFar
from gemma_forge.run.options import Options
from gemma_forge.run.rehearse.command import RehearseCommand
from gemma_forge.run.summary import Summary

_SESSIONS = Path(gemma_forge.__file__).with_name(".adk")  # where ADK stores them by default
_FLAG = re.compile(r"(?<!\S)(--\S+?)(?:[= ]+(?!--)(\S+))?(?!\S)")
_FLAGS = "--rule ID, --stig-id ID, --exclude ID, --no-vendor-fixes and --retry"


class TwinRehearsal(BaseAgent):
    """Has the three agents do a whole run on a twin, and passes their events on to ADK.

    Its `sub_agents` only show the loop's shape. The agents that work are built for each run,
    because they hold its operations.
    """

    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncGenerator[Event, None]:
        with contextlib.suppress(OSError):
            _SESSIONS.chmod(0o700)  # a session tells the host's weak points
        relay = _Relay(ctx, self.name)
        # ADK may cancel this generator at every await when the page closes. In a task of its own,
        # the rehearsal is cancelled once, and can still remove its twin and release the host.
        rehearsal = asyncio.create_task(relay.rehearse())
        rehearsal.add_done_callback(lambda _: relay.events.put_nowait(None))
        try:
            while event := await relay.events.get():
                yield event
                relay.events.task_done()
            await rehearsal
        finally:
            rehearsal.cancel()


class _Relay:
    """Carries out one rehearsal, and queues its events. None ends the queue."""

    def __init__(self, ctx: InvocationContext, author: str) -> None:
        self.events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._ctx = ctx.model_copy(update={"run_config": adk_runner.RUN_CONFIG})
        self._author = author

    async def rehearse(self) -> None:
        parts = (self._ctx.user_content and self._ctx.user_content.parts) or ()
        try:
            options = options_in(" ".join(part.text or "" for part in parts))
            command = RehearseCommand(checked_settings(), options, self._tell, self._run_agent)
            self._say(_ending((await command.execute()).summary))
        except ForgeError as error:
            self._say(f"Error: {error}")

    async def _run_agent(self, agent: BaseAgent) -> None:
        async with contextlib.aclosing(agent.run_async(self._ctx)) as produced:
            async for event in produced:
                self.events.put_nowait(event)
                await self.events.join()  # ADK stores an event before its agent goes on

    def _tell(self, event: events.Event, _: RunSoFar | None) -> None:
        """Show what the terminal would, since `adk run` prints no calls."""
        if line := progress_display.plain_line(event):
            self._say(line)

    def _say(self, words: str) -> None:
        self.events.put_nowait(text_event(self._ctx, self._author, words))


def options_in(message: str) -> Options:
    """Read the flags that select rules from a message. Its other words mean nothing."""
    lists: dict[str, list[str]] = {"--rule": [], "--stig-id": [], "--exclude": []}
    switches = set()
    for flag, value in _FLAG.findall(" ".join(message.split())):
        if flag in lists and value:
            lists[flag].append(value.strip("'\"`"))
        elif flag in ("--no-vendor-fixes", "--retry"):
            switches.add(flag)
        else:
            raise UsageError(f"{flag} is unknown here, or lacks its value.", f"Give {_FLAGS}.")
    return Options(
        Mode.AGENTS,
        Scope(lists["--rule"], lists["--stig-id"], excluded=lists["--exclude"]),
        vendor_fixes="--no-vendor-fixes" not in switches,
        retry="--retry" in switches,
        dry_run=True,
    )


def _ending(summary: Summary) -> str:
    rules = (f"{rule_id}: {rule.outcome}; {rule.reason}" for rule_id, rule in summary.rules.items())
    counts = f"{summary.before['fail']} on the host, {summary.after['fail']} on the twin"
    return "\n".join([*rules, f"Findings: {counts}. Nothing was changed on the host."])
