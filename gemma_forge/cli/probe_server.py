"""Carry out `probe` on the server of each role, and print what it shows."""

from rich.console import Console
from rich.table import Table

from gemma_forge import text
from gemma_forge.cli.output import row, say, warn
from gemma_forge.cli.probe_file import show_diagnosis
from gemma_forge.harness import role_models
from gemma_forge.models.probing import diagnosis, probe
from gemma_forge.models.probing.probe import Observations, Try
from gemma_forge.models.server import Server
from gemma_forge.settings import Role, Settings


async def probe_servers(settings: Settings, tries: int) -> bool:
    """Probe each server once, and return whether the agents can work with them all."""
    servers = await role_models.check_servers(settings, say)
    usable = True
    async with role_models.serving(servers, settings, say, warn) as models:
        roles: dict[Server, list[Role]] = {}
        for role, model in models.items():
            roles.setdefault(model.server, []).append(role)
        for server, sharing in roles.items():
            seen = await probe.observe(server, tries, say)
            print()
            row("Roles", ", ".join(sharing))
            _show(seen)
            usable &= show_diagnosis(diagnosis.diagnose(seen))
    return usable


def _show(seen: Observations) -> None:
    counted = "by the server" if seen.prompt_count else "estimated; the server has no way"
    row("Server", str(seen.server))
    row("Template", str(seen.server.template or "not shown by this server"))
    row("Token counts", counted)
    row("Plan", _describe(seen.plan))
    row("Plan as JSON", _describe(seen.structured, "valid" if seen.is_structured else "not valid"))
    exact = "script exact" if str(seen.script).strip() == probe.SCRIPT else "script altered"
    place = seen.call.reply and seen.call.reply.found_in
    row(
        "Tool call", _describe(seen.call, f"in {place}; {exact}" if seen.call.called else "no call")
    )
    if seen.call.called:
        row("Raw text", "shown, and judged" if seen.call.has_raw_text else probe.NO_RAW_TEXT)
    row("Tool result", _describe(seen.answer, "repeated" if seen.used_result else "not repeated"))
    table = Table("Thinking", "tool_choice", box=None, pad_edge=False)
    for name in ("Calls", "Recovered", "Thoughts", "Cut off", "Errors", "Tokens/s"):
        table.add_column(name, justify="right")
    for cell in seen.matrix:
        table.add_row(
            "on" if cell.thinking else "off",
            "required" if cell.forced else "auto",
            f"{cell.calls}/{len(cell.tries)}",
            str(cell.count(lambda one: one.recovered)),
            str(cell.thoughts),
            str(cell.count(lambda one: one.cut_off)),
            str(cell.count(lambda one: one.error)),
            f"{cell.tokens_a_second:.1f}",
        )
    print()
    Console().print(table)


def _describe(one: Try | None, remark: str = "") -> str:
    if not (one and one.reply):
        return f"failed. {one.failure}" if one else "not tried"
    sizes = (
        f"{text.count(one.reply.completion_tokens, 'token')}, {len(one.words)} characters of text"
    )
    return "; ".join(filter(None, (remark, f"finish reason {one.reply.finish_reason}", sizes)))
