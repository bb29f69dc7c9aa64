"""The Worker's tools."""

from collections.abc import Callable

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.harness.briefing import worker
from gemma_forge.harness.tools import tries
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.record.change import Script, State
from gemma_forge.record.enums import Actor
from gemma_forge.remediation.operations import Operations
from gemma_forge.remote.channel import HelperError
from gemma_forge.remote.host import Fact


def tools(operations: Operations, next_call: Callable[[], str] = str) -> list[ToolFunction]:
    async def inspect_host(what: Fact, name: str = "") -> str:
        """Read a fact. name is a full path, a unit or a package; ports needs none."""
        try:
            return text.as_output(await operations.inspect(what, name), 900)
        except HelperError as error:
            raise RefusalError(error.cause) from error

    async def apply_vendor_fix() -> str:
        """Run the vendor's fixes for the selected rules."""
        change = await operations.apply_vendor_fix(Actor.WORKER)
        if change.state is not State.OPEN:
            return f"The fixes ran, and the host was restored: {change.reason}"
        return f"Applied the vendor fixes of {text.count(len(change.applied), 'rule')}."

    async def apply_fix(fix_script: str, revert_script: str, summary: str) -> str:
        """Run your own bash script as root. revert_script would undo it."""
        script = Script(fix_script, revert_script, summary)
        change = await operations.apply_script(Actor.WORKER, script)
        output = text.as_output("".join(run.output for run in change.distinct_runs), 400)
        if change.state is State.OPEN:
            return f"The script ran.\n{output}"
        if change.state is not State.FAILED:
            return f"The script ran, and the host was restored: {change.reason}\n{output}"
        cue = worker.after_failure(operations)
        return f"Failed: {change.reason}. The host was restored.\n{output}\n{cue}"

    async def ask_site(key: str, why: str) -> str:
        """Get a value that only the site knows, such as name_servers. Never invent one."""
        if (value := operations.ask_site(Actor.WORKER, key, why)) is None:
            return "The site has not set it. The rules now wait for it."
        return f"The site's {key}: {value}\n{next_call()}"

    async def explain_failure(why: str) -> str:
        """Say in one short sentence why your last try failed."""
        operations.explain(why)
        return next_call()

    async def give_up(reason: str) -> str:
        """Leave the rule open, because no fix can work on this host."""
        return f"Deferred {text.some(operations.give_up(Actor.WORKER, reason), 3)}."

    basic: list[ToolFunction] = [inspect_host, apply_vendor_fix, apply_fix, ask_site]
    return [*basic, *tries.tools(operations), explain_failure, give_up]
