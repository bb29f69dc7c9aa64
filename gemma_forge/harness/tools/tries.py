"""The Worker's search, typed edits and tries. A small context has no room for them."""

from gemma_forge.errors import RefusalError
from gemma_forge.harness.briefing import worker
from gemma_forge.harness.tools.guard import ToolFunction
from gemma_forge.on_host.inspection.search import MOST_LINES
from gemma_forge.record.change import Script
from gemma_forge.remediation.change import tries
from gemma_forge.remediation.edits import of_system, of_text
from gemma_forge.remediation.edits.edit import Edit, full_path
from gemma_forge.remediation.edits.of_system import PackageState, PortState, UnitState
from gemma_forge.remediation.operations import Operations
from gemma_forge.remote.channel import HelperError
from gemma_forge.text import as_output, count_tokens, shorten

PAGE_TOKENS = 800


def tools(operations: Operations) -> list[ToolFunction]:
    async def tried(edit: Edit) -> str:
        return worker.after_try(await tries.try_edit(operations, edit), operations)

    async def search_host(path: str, text: str = "", page: int = 1) -> str:
        """List the lines of a file or folder that hold the text."""
        try:
            found = await operations.search(path := full_path(path), text.strip())
        except HelperError as error:
            raise RefusalError(error.cause) from error
        places = (line.path.removeprefix(path).lstrip("/") for line in found)
        rows = [
            f"{at}:{x.number}: {x.text}".lstrip(":") for at, x in zip(places, found, strict=True)
        ]
        return _page(rows, page)

    async def set_option(path: str, name: str, value: str, section: str = "") -> str:
        """Set one option in a file, in place of its old value."""
        return await tried(of_text.set_option(path, name, value, section))

    async def add_line(path: str, lines: list[str], before: str = "") -> str:
        """Add whole lines to a file."""
        return await tried(of_text.add_lines(path, lines, before))

    async def replace_line(path: str, old: str, new: str) -> str:
        """Replace a line of a file, or some words in it."""
        return await tried(of_text.replace_text(path, old, new))

    async def remove_line(path: str, text: str) -> str:
        """Remove the lines that hold the text."""
        return await tried(of_text.remove_lines(path, text))

    async def set_mode(paths: list[str], mode: str) -> str:
        """Limit files to an octal mode, such as 0640."""
        return await tried(of_system.set_mode(paths, mode))

    async def set_owner(paths: list[str], owner: str = "", group: str = "") -> str:
        """Set the owner or the group of files."""
        return await tried(of_system.set_owner(paths, owner, group))

    async def set_unit(name: str, state: UnitState) -> str:
        """Enable, disable or mask a systemd unit."""
        return await tried(of_system.set_unit(name, state))

    async def set_package(name: str, state: PackageState) -> str:
        """Install or remove a package."""
        return await tried(of_system.set_package(name, state))

    async def set_port(port: str, state: PortState) -> str:
        """Open or close a firewall port, such as 443/tcp."""
        return await tried(of_system.set_port(port, state))

    async def try_fix(commands: str) -> str:
        """Try bash commands as root, where no edit will do."""
        own = Script(commands, "", shorten(" ".join(commands.split()), 60), is_try=True)
        return worker.after_try(await tries.try_script(operations, own), operations)

    return [
        *(search_host, set_option, add_line, replace_line, remove_line),
        *(set_mode, set_owner, set_unit, set_package, set_port, try_fix),
    ]


def _page(rows: list[str], wanted: int) -> str:
    pages, room = list[list[str]](), 0
    for row in (shorten(row, PAGE_TOKENS // 2) for row in rows):
        if (size := count_tokens(f"> {row}\n")) > room:
            pages.append([])
            room = PAGE_TOKENS
        pages[-1].append(row)
        room -= size
    if not pages:
        return "No line. Comments, secrets and most lines of private files are not searched."
    if not 0 < wanted <= len(pages):
        raise RefusalError(f"The pages are 1 to {len(pages)}.")
    more = f", of the first {MOST_LINES} lines" * (len(rows) >= MOST_LINES)
    shown = as_output("\n".join(pages[wanted - 1]), 2 * PAGE_TOKENS)
    return f"{shown}\nPage {wanted} of {len(pages)}{more}."
