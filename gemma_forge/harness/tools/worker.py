"""The Worker's tools."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.harness.briefing import search_pages, worker
from gemma_forge.harness.briefing.templates import Wording
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.protocol.link import HelperError
from gemma_forge.protocol.messages.inspection import Topic
from gemma_forge.protocol.wording import some
from gemma_forge.record.change import Script, State
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.edits.edit import TypedEdit, full_path
from gemma_forge.remediation.edits.registry import typed_edits
from gemma_forge.remediation.operations import Operations


def tools(
    operations: Operations, wording: Wording, next_call: Callable[[], str]
) -> list[ToolFunction]:
    """Return the Worker's tools. `next_call` gives the cue with which a result ends."""

    async def inspect_host(what: Topic, name: str = "") -> str:
        """Read a fact. name is a full path, a unit or a package; ports needs none."""
        with _host_errors_as_refusals():
            return text.as_output(await operations.inspect(what, name), 900)

    async def apply_vendor_fix() -> str:
        """Run the vendor's fixes for the selected rules."""
        change = await operations.apply_vendor_fix(Actor.WORKER)
        if change.verdict.left_out:
            return "Nothing was applied, because it failed on a copy of the host."
        if change.state is not State.OPEN:
            return f"The fixes ran, and the host was restored: {change.verdict.reason}"
        return f"Applied the vendor fixes of {text.count(len(change.applied), 'rule')}."

    async def apply_fix(fix_script: str, summary: str) -> str:
        """Fix the host with bash commands, run as root. Give their text, not a file's name."""
        change = await operations.run_script(Script(fix_script, summary))
        return worker.after_script(change, operations, wording)

    async def ask_site(key: str, why: str) -> str:
        """Get a value that only the site knows, such as name_servers. Never invent one."""
        if (value := operations.ask_site(Actor.WORKER, key, why)) is None:
            return "The site has not set it. The rules now wait for it."
        return f"The site's {key}: {value}\n{next_call()}".strip()

    async def search_host(path: str, text: str = "", page: int = 1) -> str:
        """List the lines of a file or folder that hold the text."""
        path = full_path(path)
        with _host_errors_as_refusals():
            found = await operations.search(path, text.strip())
        return search_pages.page_of(found, path, page)

    async def run_on_copy(command: str) -> str:
        """Run a command without root on a copy of the host, to look around. It fixes nothing."""
        with _host_errors_as_refusals():
            output = text.as_output(await operations.look(command), 900)
        return wording.message("looked", output=output, cue=next_call())

    async def explain_failure(why: str) -> str:
        """Say in one short sentence why the last fix failed."""
        operations.explain(why)
        return next_call() or "Noted."

    async def give_up(reason: str) -> str:
        """Leave the rule open, because no fix can work on this host."""
        return f"Deferred {some(operations.give_up(Actor.WORKER, reason), 3)}."

    edits = [_as_tool(edit, operations, wording) for edit in typed_edits()]
    return [
        inspect_host,
        apply_vendor_fix,
        apply_fix,
        ask_site,
        search_host,
        run_on_copy,
        *edits,
        explain_failure,
        give_up,
    ]


def names_of_edits() -> set[str]:
    return {edit.name for edit in typed_edits()}


def names_of_optional_tools() -> set[str]:
    """Name the tools that are left out when the model's context is too small for all."""
    return {"search_host", "run_on_copy", *names_of_edits()}


@contextlib.contextmanager
def _host_errors_as_refusals() -> Iterator[None]:
    """Tell the Worker why the host could not be read, so that the run goes on."""
    try:
        yield
    except HelperError as error:
        raise RefusalError(error.cause) from error


def _as_tool(edit: TypedEdit[...], operations: Operations, wording: Wording) -> ToolFunction:
    """Make a tool that tries the edit. It has the edit's name, parameters and docstring."""

    @functools.wraps(edit.make)
    async def tool(**arguments: object) -> str:
        return worker.after_try(await operations.try_edit(edit(**arguments)), operations, wording)

    return tool
