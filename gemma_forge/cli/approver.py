"""Ask the person at the terminal about each change, for `--approve`."""

import asyncio
import contextlib
import getpass
import os
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gemma_forge import text
from gemma_forge.cli.views import plan_view
from gemma_forge.cli.views.progress_display import ProgressDisplay
from gemma_forge.errors import UsageError
from gemma_forge.protocol.fix import Fix
from gemma_forge.protocol.wording import some
from gemma_forge.remediation.change.approval import (
    ApprovalRequest,
    EditedScript,
    No,
    PersonsChoice,
    Stop,
    Yes,
    objection,
)
from gemma_forge.scap.content.names import matches
from gemma_forge.settings import ENCODING

SHOWN_LINES = 150  # a batch with more shows its scripts on request


def _person() -> str:
    """Return the name of the account that is answering, for the record."""
    with contextlib.suppress(KeyError):  # an account may have no name
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return f"uid {os.getuid()}"


class Approver:
    """Shows each change, and asks until it gets a valid answer."""

    def __init__(self, progress: ProgressDisplay) -> None:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise UsageError(
                "--approve needs a terminal to ask at.",
                "Run it from one (over SSH, with ssh -t), or look at the changes with --dry-run.",
            )
        self._progress = progress
        self._console = Console(stderr=True, highlight=False)

    async def ask(self, request: ApprovalRequest) -> PersonsChoice:
        """Return the person's answer. The end of the input counts as a request to stop."""
        with self._progress.paused():
            show, ask = self._show, self._ask_to_apply
            if request.overreach:
                show, ask = self._show_overreach, self._ask_to_overrule
            show(request)
            try:
                while not (answer := await ask(request)):
                    pass
            except EOFError:
                return Stop()
        return answer

    def _show(self, request: ApprovalRequest) -> None:
        console = self._console
        scripts = {fix.rule_ids[0]: fix.script for fix in request.fixes if fix.is_ready}
        lines = sum(script.count("\n") + 1 for script in scripts.values())
        console.rule(f"A change for {text.count(len(request.steps), 'rule')}", align="left")
        self._say(f"Plan: {request.plan}")
        for step in request.steps:
            shown = step if step.rule in scripts else replace(step, note=None)
            plan_view.show_step(console, shown, "may need a reboot" if step.needs_reboot else None)
            if step.rule in scripts and (len(scripts) == 1 or lines <= SHOWN_LINES):
                plan_view.show_script(console, scripts[step.rule])
        if not scripts:
            self._say(f"The Worker's script, to run as root: {request.summary}")
            plan_view.show_script(console, request.fixes[0].script)
        elif len(scripts) > 1 and lines > SHOWN_LINES:
            self._say(f"Their scripts have {lines} lines. View shows them.")

    def _show_overreach(self, request: ApprovalRequest) -> None:
        self._console.rule("A change that goes beyond its rule", align="left")
        names = some([step.rule for step in request.steps], 4)
        self._say(f"The fix for {names} is on the host now, and it {request.overreach}.")

    async def _ask_to_overrule(self, request: ApprovalRequest) -> PersonsChoice | None:
        """Ask once whether to keep a change that goes beyond its rule. None means: ask again."""
        match (await self._input("Keep it all the same? [y]es, [n]o, [s]top: ")).lower():
            case "y" | "yes":
                return Yes()
            case "n" | "no":
                return No(tuple(step.rule for step in request.steps), request.overreach, _person())
            case "s" | "stop":
                return Stop()
        return None

    async def _ask_to_apply(self, request: ApprovalRequest) -> PersonsChoice | None:
        """Ask once whether to apply the change. None means: ask again."""
        said = await self._input("Apply this change? [y]es, [n]o, [e]dit, [v]iew, [s]top: ")
        match said.lower():
            case "y" | "yes":
                return Yes()
            case "s" | "stop":
                return Stop()
            case "n" | "no":
                fixes = await self._choose(request, "Which rules? (ids or globs; Enter for all) ")
                reason = fixes and await self._input("Why not? The agents will hear this: ")
                rule_ids = [rule_id for fix in fixes for rule_id in fix.rule_ids]
                why = str(reason or "no reason was given")
                return No(tuple(rule_ids), why, _person()) if fixes else None
            case "e" | "edit":
                fixes = await self._choose(request, "Which rule's script? ")
                if len(fixes) == 1:
                    return await self._edit(fixes[0].rule_ids[0], fixes[0].script)
                self._say("Name one rule.")
            case "v" | "view":
                for fix in await self._choose(request, "Which rules? (Enter for all) "):
                    self._say(f"  {some(fix.rule_ids, 4)}")
                    plan_view.show_script(self._console, fix.script)
        return None

    async def _choose(self, request: ApprovalRequest, question: str) -> list[Fix]:
        """Ask which of the change's fixes are meant. Return none if a name is wrong."""
        if len(request.fixes) == 1:
            return [*request.fixes]
        chosen = set()
        for pattern in (await self._input(question)).replace(",", " ").split() or ["*"]:
            named = {
                step.rule
                for step in request.steps
                if any(matches(name, [pattern]) for name in (step.rule, *step.stig_ids))
            }
            if not named:
                self._say(f"No rule of this change matches {pattern}.")
                return []
            chosen |= named
        return [fix for fix in request.fixes if not chosen.isdisjoint(fix.rule_ids)]

    async def _edit(self, rule_id: str, script: str) -> EditedScript | None:
        """Open the script in the person's editor. Return None if the result cannot be used."""
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "fix.sh")).write_text(script, "utf-8")
            try:
                argv = [*shlex.split(editor), str(path)]
                process = await asyncio.create_subprocess_exec(*argv, stdout=sys.stderr)
                why = f"{editor} ended with an error." if await process.wait() else None
                edited = path.read_text(ENCODING)
            except (OSError, ValueError) as error:
                why, edited = f"{editor} gave no script: {error}. Set EDITOR.", script
        if why := why or objection(edited, script):
            self._say(f"{why} The script is as it was.")
            return None
        return EditedScript(rule_id, edited)

    async def _input(self, question: str) -> str:
        """Read a line without blocking the event loop, which must renew the claim on the host."""
        self._console.print(Text(question, "bold"), end="", soft_wrap=True)
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
            line = os.read(sys.stdin.fileno(), 4096)  # a terminal gives one line at a time
        except OSError:
            line = b""
        finally:
            loop.remove_reader(sys.stdin)
        if not line:
            raise EOFError
        return line.decode(errors="replace").strip()

    def _say(self, words: str) -> None:
        self._console.print(Text(" ".join(text.printable(words).split("\n"))))
