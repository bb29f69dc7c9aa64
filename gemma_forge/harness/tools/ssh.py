"""The Worker's tools."""

from gemma_forge import text
from gemma_forge.errors import RefusalError
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.history.change import Script, State
from gemma_forge.history.words import Actor
from gemma_forge.remediation.operations import Operations
from gemma_forge.target.channel import HelperError
from gemma_forge.target.host import Fact


def tools(operations: Operations) -> list[ToolFunction]:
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
            return f"Failed: {change.reason}. The host was restored."
        return f"Applied the vendor fixes of {text.count(len(change.applied), 'rule')}."

    async def apply_fix(fix_script: str, revert_script: str, summary: str) -> str:
        """Run your own bash script as root. revert_script would undo it."""
        script = Script(fix_script, revert_script, summary)
        change = await operations.apply_script(Actor.WORKER, script)
        output = text.as_output("".join(run.output for run in change.runs.values()), 400)
        if change.state is State.OPEN:
            return f"The script ran.\n{output}"
        return (
            f"Failed: {change.reason}. The host was restored.\n{output}\n"
            "Call apply_fix with a different script, or inspect_host."
        )

    async def ask_site(key: str, why: str) -> str:
        """Get a value that only the site knows, such as name_servers. Never invent one."""
        if (value := operations.ask_site(Actor.WORKER, key, why)) is None:
            return "The site has not set it. The rules now wait for it."
        return f"The site's {key}: {value}\nCall apply_fix."

    return [inspect_host, apply_vendor_fix, apply_fix, ask_site]
