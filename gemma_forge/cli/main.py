"""The `gemma-forge` command, with the flags of the commands that reach a host.

Each command imports its work only when it runs, so that `--help` and `probe FILE` are quick.
"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gemma_forge.cli import output
from gemma_forge.cli.flags import choices, review, tuning
from gemma_forge.cli.flags.choices import AsJson
from gemma_forge.cli.flags.plain_help import PlainFlagsGroup
from gemma_forge.errors import ForgeError

app = typer.Typer(
    help="Harden a running Rocky Linux 9 host to the DISA STIG without breaking its app. "
    "Settings come from FORGE_* variables or .env.",
    no_args_is_help=True,
    add_completion=False,
    cls=PlainFlagsGroup,
    pretty_exceptions_enable=False,  # they would print local variables, which may be secrets
)
lab_app = typer.Typer(help="The embedded target. Needs root.", no_args_is_help=True)
app.add_typer(lab_app, name="lab")
app.add_typer(review.app)
app.add_typer(tuning.app)


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        from importlib import metadata

        print(f"gemma-forge {metadata.version('gemma-forge')}")
        raise typer.Exit


@app.callback()
def global_flags(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    # Typer takes the flags that stand before any command from this signature.
    pass


@app.command()
def remediate(
    rule: choices.Rules = None,
    stig_id: choices.StigIds = None,
    severity: choices.Severities = None,
    exclude: choices.Excluded = None,
    drifted: choices.Drifted = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be done, and change nothing.")
    ] = False,
    save_plan: Annotated[
        Path | None,
        typer.Option(metavar="NAME", help="Save the dry run as NAME.html and NAME.json."),
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run exactly the scripts of a saved plan.")
    ] = None,
    proposal: Annotated[
        str | None, typer.Option(metavar="NAME", help="Apply a proposal that `proposals` shows.")
    ] = None,
    approve: Annotated[
        bool, typer.Option("--approve", help="Show each change, and ask before making it.")
    ] = False,
    no_model: choices.NoModel = False,
    no_vendor_fixes: choices.NoVendorFixes = False,
    tries: choices.Tries = None,
    retry: choices.Retry = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the latest run on this target.")
    ] = False,
    allow_reboot: Annotated[
        bool, typer.Option("--allow-reboot", help="Reboot the target when fixes need that.")
    ] = False,
    no_rehearsal: Annotated[
        bool,
        typer.Option("--no-rehearsal", help="Do not try the fixes on a twin of the host first."),
    ] = False,
    max_minutes: choices.MaxMinutes = None,
    as_json: AsJson = False,
) -> None:
    """Fix the target's findings, keeping only changes that leave it working."""
    from gemma_forge.cli import commands
    from gemma_forge.record.enums import Mode
    from gemma_forge.record.scope import Scope
    from gemma_forge.run.options import Options

    options = Options(
        Mode.NO_MODEL if no_model else Mode.AGENTS,
        scope=Scope(rule or (), stig_id or (), severity or (), exclude or (), drifted),
        max_minutes=max_minutes,
        allow_reboot=allow_reboot,
        resume=resume,
        vendor_fixes=not no_vendor_fixes,
        retry=retry,
        approve=approve,
        dry_run=dry_run,
        rehearsal=not no_rehearsal,
        tries=tries,
    )
    commands.remediate(options, plan, proposal, save_plan, as_json=as_json)


@app.command()
def rehearse(
    rule: choices.Rules = None,
    stig_id: choices.StigIds = None,
    severity: choices.Severities = None,
    exclude: choices.Excluded = None,
    drifted: choices.Drifted = False,
    save_plan: Annotated[
        Path | None,
        typer.Option(metavar="NAME", help="Save the plan as NAME.html and NAME.json."),
    ] = None,
    no_model: choices.NoModel = False,
    no_vendor_fixes: choices.NoVendorFixes = False,
    tries: choices.Tries = None,
    retry: choices.Retry = False,
    max_minutes: choices.MaxMinutes = None,
    as_json: AsJson = False,
) -> None:
    """Fix the findings on a twin of the target, and show what breaks. Changes nothing."""
    from gemma_forge.cli import rehearsing
    from gemma_forge.record.enums import Mode
    from gemma_forge.record.scope import Scope
    from gemma_forge.run.options import Options

    options = Options(
        Mode.NO_MODEL if no_model else Mode.AGENTS,
        scope=Scope(rule or (), stig_id or (), severity or (), exclude or (), drifted),
        max_minutes=max_minutes,
        vendor_fixes=not no_vendor_fixes,
        retry=retry,
        dry_run=True,
        tries=tries,
    )
    rehearsing.rehearse(options, save_plan, as_json=as_json)


@app.command()
def init(
    target: Annotated[
        str | None,
        typer.Argument(help="Such as admin@web1. It is saved in .env, with the site file's name."),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path(
        "site.yaml"
    ),
    no_rehearsal: Annotated[
        bool, typer.Option("--no-rehearsal", help="Do not try the workloads on a twin of the host.")
    ] = False,
) -> None:
    """Write a commented site file from what the host and the content show. Changes no host."""
    from gemma_forge.cli import initializing

    initializing.init(target, output, with_twin=not no_rehearsal)


@app.command()
def scan(
    saved: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Read XCCDF or ARF results made elsewhere."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Scan the target and list its findings. Changes nothing."""
    from gemma_forge.cli import commands

    commands.scan(saved, as_json=as_json)


@app.command()
def drift(
    accept: Annotated[
        bool,
        typer.Option(
            "--accept", help="Accept the accounts, keys and ports that it last called new."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Scan and record, and name what got worse since the host's last state. Exits with 4 if any."""
    from gemma_forge.cli import drifting

    raise typer.Exit(drifting.drift(as_json=as_json, accepts=accept))


@app.command()
def undo(
    run: Annotated[
        str | None, typer.Argument(help="A run's id. Default: the latest that kept a change.")
    ] = None,
    rule: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Undo only these rules' fixes, of any run. Repeatable."),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show what would go, and what would stay. Change nothing."),
    ] = False,
) -> None:
    """Undo a run's kept changes. A rule that is in conflict stays, and is named."""
    from gemma_forge.cli import commands

    commands.undo(run, rule or (), is_dry=dry_run)


@app.command()
def blame(
    check: Annotated[
        str,
        typer.Option(metavar="COMMAND", help="A bash command that worked before the hardening."),
    ],
    as_json: AsJson = False,
) -> None:
    """Find, on a twin, the fewest kept fixes that break a command. Changes nothing."""
    from gemma_forge.cli import commands

    raise typer.Exit(0 if commands.blame(check, as_json=as_json) else 1)


@app.command()
def doctor(
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Check only what `remediate --no-model` needs.")
    ] = False,
    no_rehearsal: Annotated[
        bool,
        typer.Option("--no-rehearsal", help="Check only what `remediate --no-rehearsal` needs."),
    ] = False,
) -> None:
    """Check the settings, the target, its twin and each role's model. Changes nothing."""
    from gemma_forge.cli import commands

    is_ready = commands.doctor(with_models=not no_model, with_twin=not no_rehearsal)
    raise typer.Exit(0 if is_ready else 1)


@app.command()
def probe(
    gguf: Annotated[
        Path | None, typer.Argument(help="Read this model file's template, and ask no server.")
    ] = None,
    tries: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Tries for each line of the matrix.")
    ] = 3,
) -> None:
    """Tell which layer misbehaves: the server, its parser, the chat template or the model."""
    if gguf:
        from gemma_forge.cli.probe_file import probe_file

        raise typer.Exit(0 if probe_file(gguf) else 1)
    from gemma_forge.cli import commands

    raise typer.Exit(0 if commands.probe(tries) else 1)


LivedIn = Annotated[
    bool, typer.Option("--lived-in", help="Add services and users that write all the time.")
]
Server = Annotated[
    bool, typer.Option("--server", help="Add a portal, an FTP drop, a backup account and jobs.")
]
Vm = Annotated[
    bool, typer.Option("--vm", help="Boot a virtual machine with its own kernel, not a container.")
]


@lab_app.command()
def up(lived_in: LivedIn = False, server: Server = False, vm: Vm = False) -> None:
    """Build the lab if need be, boot it, and print the settings that name it."""
    from gemma_forge.cli import commands

    commands.lab_up(lived_in=lived_in, server=server, vm=vm)


@lab_app.command()
def down() -> None:
    """Stop the lab. Its disk is kept."""
    from gemma_forge import lab

    lab.down()


@lab_app.command()
def reset(lived_in: LivedIn = False, server: Server = False, vm: Vm = False) -> None:
    """Boot the pristine lab. Every change made in it is lost."""
    from gemma_forge import lab

    lab.up(output.say, pristine=True, lived_in=lived_in, server=server, vm=vm)


@lab_app.command()
def check() -> None:
    """Tell whether all the work on a lived-in lab or a server is whole, and name each loss."""
    from gemma_forge import lab

    raise typer.Exit(lab.check())


@lab_app.command(context_settings={"allow_interspersed_args": False})
def ssh(command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Log in to the lab, or run one command there."""
    from gemma_forge import lab

    raise typer.Exit(lab.ssh(command or ()))


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def main() -> None:
    """Run the command. An expected failure is printed with its cause and cure, and no traceback."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Raise at once on a signal. asyncio's own handler could not interrupt a download or a build.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app()
    except ForgeError as error:
        output.show_error(error)
        sys.exit(error.exit_status)
