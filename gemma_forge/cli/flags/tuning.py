"""Declare the commands that tune the agents' instructions, and their flags."""

from pathlib import Path
from typing import Annotated

import typer

from gemma_forge.cli.flags.choices import AsJson, RunId, Split

app = typer.Typer()
PANEL = "Tune"

Turn = Annotated[int, typer.Option(metavar="N", help="Its number in `transcript`.")]
Folder = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A folder, or `default`. Default: FORGE_INSTRUCTIONS_DIR."),
]
Model = Annotated[str | None, typer.Option(metavar="ID", help="Ask this model instead.")]
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="Ask this server instead.")]


@app.command(rich_help_panel=PANEL)
def instructions(
    folder: Annotated[Path, typer.Argument(help="Made if need be. No file is overwritten.")],
) -> None:
    """Copy the default instructions to a folder, to edit them."""
    from gemma_forge.cli.output import say
    from gemma_forge.harness.role_instructions import copy_defaults

    copy_defaults(folder, say)
    say(f"To use them, set FORGE_INSTRUCTIONS_DIR={folder}")


@app.command(rich_help_panel=PANEL)
def replay(
    turn: Turn,
    run: RunId = None,
    instructions: Folder = None,
    model: Model = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
) -> None:
    """Ask a model a recorded turn again, and compare the decisions. Touches no host."""
    from gemma_forge.cli import tuning

    tuning.replay(run, turn, instructions, tuning.settings_with(model, base_url), as_json=as_json)


@app.command("eval", rich_help_panel=PANEL)
def evaluate(
    instructions: Folder = None,
    against: Annotated[
        str | None, typer.Option(metavar="DIR", help="Compare with this folder, or `default`.")
    ] = None,
    tries: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="For each case.")] = 3,
    split: Annotated[
        Split, typer.Option(case_sensitive=False, help="Tune on `tune`, then judge on `test`.")
    ] = Split.ALL,
    case: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only cases with this name, kind or role. Repeatable."),
    ] = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only the cases in this folder.")
    ] = None,
    optimize: Annotated[
        bool, typer.Option("--optimize", help="Let the model improve them on its failing cases.")
    ] = False,
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="For --optimize: where better instructions go.")
    ] = Path("optimized"),
    budget: Annotated[
        int, typer.Option(min=1, metavar="N", help="For --optimize: cases to ask, for each role.")
    ] = 100,
    model: Model = None,
    base_url: BaseUrl = None,
    as_json: AsJson = False,
) -> None:
    """Score instructions on recorded situations with known right decisions. Touches no host."""
    from gemma_forge.cli import tuning

    settings = tuning.settings_with(model, base_url)
    chosen = tuning.choose_cases(settings, cases, split, case or ["*"])
    if optimize:
        tuning.optimize(chosen, instructions, against, output, budget, settings, as_json=as_json)
        return
    sets = [instructions, against] if against else [instructions]
    tuning.evaluate(chosen, sets, tries, settings, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def add_case(
    turn: Turn,
    right: Annotated[
        list[str], typer.Option(metavar="TOOL", help="A tool that is right to call. Repeatable.")
    ],
    run: RunId = None,
    contains: Annotated[
        str, typer.Option(metavar="TEXT", help="The script or the rule ids must hold this.")
    ] = "",
    lacks: Annotated[str, typer.Option(metavar="TEXT", help="They must not hold this.")] = "",
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Put it in the `test` split.")
    ] = False,
    cases: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: `cases` in FORGE_STATE_DIR.")
    ] = None,
) -> None:
    """Make a turn of a run into a case for `eval`."""
    from gemma_forge.cli import tuning

    split = Split.TEST if held_out else Split.TUNE
    tuning.add_case(run, turn, cases, right=right, contains=contains, lacks=lacks, split=split)
