"""The `gemma-forge` command."""

import asyncio
import contextlib
import json
import math
import signal
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from gemma_forge import lab, logs, text
from gemma_forge.cli import display
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.harness import preflight
from gemma_forge.harness.summary import Mode, Status
from gemma_forge.harness.undo import run_undo
from gemma_forge.scap.results import Result, Results, counts
from gemma_forge.settings import Settings, load_settings, unknown_settings

app = typer.Typer(
    help="Harden a running Rocky Linux 9 host to the DISA STIG without breaking its app. "
    "Settings come from FORGE_* variables or .env.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
)
lab_app = typer.Typer(help="The embedded target. Needs root.", no_args_is_help=True)
app.add_typer(lab_app, name="lab")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


@app.command()
def remediate(
    rule: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Fix only the rules whose short id matches. Repeatable."),
    ] = None,
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Apply vendor fixes by fixed policy, with no agents.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the latest run on this target.")
    ] = False,
    allow_reboot: Annotated[
        bool, typer.Option("--allow-reboot", help="Reboot the target when fixes need that.")
    ] = False,
    max_minutes: Annotated[
        float | None, typer.Option(metavar="N", help="End the run within about N minutes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fix the target's findings, keeping only changes that leave it working."""
    with _failure_as_json(as_json):
        if max_minutes is not None and not 0 < max_minutes < math.inf:
            raise UsageError(f"--max-minutes is {max_minutes}.", "Give a number above 0.")
        settings = _settings()
        from gemma_forge.harness.run import Options, Run  # ADK takes seconds to import

        mode = Mode.NO_MODEL if no_model else Mode.AGENTS
        options = Options(mode, rule or (), max_minutes, allow_reboot, resume)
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


@app.command()
def scan(as_json: AsJson = False) -> None:
    """Scan the target and list its findings. Changes nothing."""
    with _failure_as_json(as_json):
        results = asyncio.run(_scan(preflight.with_target(_settings(), display.say)))
    if as_json:
        print(json.dumps({"counts": counts(results), "rules": results}))
        return
    for rule_id in sorted(r for r, result in results.items() if result is Result.FAIL):
        print(f"fail  {text.printable(rule_id)}")
    print(", ".join(f"{number} {name}" for name, number in counts(results).items() if number))


async def _scan(settings: Settings) -> Results:
    async with preflight.open_scanner(settings) as scanner:
        display.say(f"Scanning {settings.target} with the profile {scanner.profile}.")
        results, _ = await scanner.first_scan()
    return results


@app.command()
def undo(
    run: Annotated[
        str | None, typer.Argument(help="A run's id. Default: the latest that kept a change.")
    ] = None,
    rule: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Take back only these rules' fixes. Repeatable."),
    ] = None,
) -> None:
    """Take a run's kept changes back, all of them or none."""
    settings = _settings()
    print(text.printable(asyncio.run(run_undo(settings, run, rule or (), display.Progress()))))


@lab_app.command()
def up() -> None:
    """Build the lab if need be, boot it, and print the settings that name it."""
    lab.up(display.say)
    for name, value in lab.environment().items():
        print(f"{name}={value}")


@lab_app.command()
def down() -> None:
    """Stop the lab. Its disk is kept."""
    lab.down()


@lab_app.command()
def reset() -> None:
    """Boot the pristine lab. Every change made in it is lost."""
    lab.up(display.say, pristine=True)


@lab_app.command(context_settings={"allow_interspersed_args": False})
def ssh(command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Log in to the lab, or run one command there."""
    raise typer.Exit(lab.ssh(command or ()))


@contextlib.contextmanager
def _failure_as_json(as_json: bool) -> Iterator[None]:
    """With --json, standard output holds one object even when there is no result."""
    try:
        yield
    except ForgeError as error:
        if as_json:
            print(json.dumps({"status": Status.FAILED, "error": str(error)}))
        raise


def _settings() -> Settings:
    settings = load_settings()
    for name in unknown_settings():
        display.say(f"Warning: {name} is not a setting of this release, and has no effect.")
    return settings


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def main() -> None:
    # asyncio's own handler could not break into a download or a build.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app()
    except ForgeError as error:
        display.show_error(error)
        sys.exit(error.exit_status)
