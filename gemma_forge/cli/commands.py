"""What the commands that reach a host do, and print."""

import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence

from gemma_forge import lab, logs, text
from gemma_forge.cli import display
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import row, say
from gemma_forge.errors import ForgeError
from gemma_forge.harness import preflight
from gemma_forge.harness.run import Options, Run
from gemma_forge.harness.summary import Status
from gemma_forge.harness.undo import run_undo
from gemma_forge.scap.results import Result, Results, counts
from gemma_forge.settings import Settings

_VERDICT_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def remediate(options: Options, *, as_json: bool) -> None:
    with _failure_as_json(as_json):
        options.check()
        settings = checked_settings()
        progress = display.Progress()
        run = Run(settings, options, progress)
    logs.log_to(settings.state_dir)
    try:
        with progress:
            asyncio.run(run.execute())
    finally:
        if as_json:
            print(json.dumps(run.summary.model_dump(mode="json")))
        elif run.summary.after:
            display.show_summary(run.summary)


def scan(*, as_json: bool) -> None:
    with _failure_as_json(as_json):
        results = asyncio.run(_scan(preflight.with_target(checked_settings(), say)))
    if as_json:
        print(json.dumps({"counts": counts(results), "rules": results}))
        return
    for rule_id in sorted(r for r, result in results.items() if result is Result.FAIL):
        print(f"fail  {text.printable(rule_id)}")
    print(", ".join(f"{number} {name}" for name, number in counts(results).items() if number))


async def _scan(settings: Settings) -> Results:
    async with preflight.open_scanner(settings) as scanner:
        say(f"Scanning {settings.target} with the profile {scanner.profile}.")
        results, _ = await scanner.first_scan()
    return results


def undo(run_id: str | None, rules: Sequence[str]) -> None:
    print(
        text.printable(asyncio.run(run_undo(checked_settings(), run_id, rules, display.Progress())))
    )


def doctor() -> bool:
    settings = checked_settings()
    from gemma_forge.harness.doctor import Check, Doctor, Verdict

    def show(check: Check) -> None:
        row(check.verdict, f"{check.name}: {check.detail}", _VERDICT_STYLES[check.verdict], 8)
        if check.cure:
            row("", f"Cure: {check.cure}", width=8)

    examination = Doctor(settings, show)
    asyncio.run(examination.examine())
    return all(check.verdict is not Verdict.FAILED for check in examination.checks)


def probe(tries: int) -> bool:
    settings = checked_settings()
    from gemma_forge.cli.probe_server import probe_servers

    return asyncio.run(probe_servers(settings, tries))


def lab_up() -> None:
    lab.up(say)
    for name, value in lab.environment().items():
        print(f"{name}={value}")


@contextlib.contextmanager
def _failure_as_json(as_json: bool) -> Iterator[None]:
    """With --json, standard output holds one object even when there is no result."""
    try:
        yield
    except ForgeError as error:
        if as_json:
            print(json.dumps({"status": Status.FAILED, "error": str(error)}))
        raise
