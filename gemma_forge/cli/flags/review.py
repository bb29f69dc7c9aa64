"""Declare the commands that read the record, and their flags."""

from pathlib import Path
from typing import Annotated

import typer

from gemma_forge.cli.flags.choices import AsJson, Export, Form, RunId
from gemma_forge.record.enums import Actor, Ending

app = typer.Typer()
PANEL = "Review"
Stig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="DISA's manual STIG: its XCCDF or its zip.")
]


@app.command(rich_help_panel=PANEL)
def view(
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="N", show_default=False, help="Default: a free one."
        ),
    ] = 0,
) -> None:
    """Watch runs in a browser, live or played back. Prints the address, and only reads."""
    from gemma_forge.cli import viewing

    viewing.view(port)


@app.command(rich_help_panel=PANEL)
def runs(as_json: AsJson = False) -> None:
    """List the recorded runs."""
    from gemma_forge.cli import review

    review.runs(as_json=as_json)


@app.command(rich_help_panel=PANEL)
def transcript(
    run: RunId = None,
    rule: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only iterations on these rules. Repeatable."),
    ] = None,
    agent: Annotated[
        list[Actor] | None,
        typer.Option(case_sensitive=False, help="Only this speaker. Repeatable."),
    ] = None,
    outcome: Annotated[
        list[Ending] | None,
        typer.Option(case_sensitive=False, help="Only iterations that ended so. Repeatable."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing until the run ends.")
    ] = False,
    request: Annotated[
        int | None,
        typer.Option(metavar="TURN", help="Print the request that the model got in that turn."),
    ] = None,
    form: Annotated[
        Form | None,
        typer.Option("--format", case_sensitive=False, help="Default: by the output's suffix."),
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write to a file.")] = None,
) -> None:
    """Print a run's conversation by iteration."""
    from gemma_forge.cli import review
    from gemma_forge.reports.conversation import Filter

    if request is not None:
        review.show_request(run, request, output)
    else:
        wanted = Filter(rule or (), agent or (), outcome or ())
        review.show_transcript(run, wanted, form, output, follow=follow)


@app.command(rich_help_panel=PANEL)
def proposals(
    run: RunId = None,
    scripts: Annotated[bool, typer.Option("--scripts", help="Print each whole script.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the proposals and the drafted waivers that wait for a person, on a run's host."""
    from gemma_forge.cli import review

    review.show_proposals(run, with_scripts=scripts, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def report(
    output: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    run: RunId = None,
    stig: Stig = None,
) -> None:
    """Write the report on a run's host, as one HTML file that works offline."""
    from gemma_forge.cli import review

    review.report(run, output, stig)


@app.command(rich_help_panel=PANEL)
def show(
    name: Annotated[str, typer.Argument(metavar="ID", help="A STIG ID, V-number or rule id.")],
    run: RunId = None,
    stig: Stig = None,
    as_json: AsJson = False,
) -> None:
    """Show one requirement on a run's host: its text, state, evidence and history."""
    from gemma_forge.cli import review

    review.show(name, run, stig, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def stig_diff(
    old: Annotated[Path, typer.Argument(help="DISA's earlier manual STIG: its XCCDF or its zip.")],
    new: Annotated[Path, typer.Argument(help="The later one.")],
    as_json: AsJson = False,
) -> None:
    """Compare two releases of DISA's STIG, and name the answers, waivers and hosts concerned."""
    from gemma_forge.cli import releases

    releases.stig_diff(old, new, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def export(
    form: Annotated[Export, typer.Option("--format", case_sensitive=False)],
    output: Annotated[
        Path,
        typer.Option(
            metavar="PATH", help="A file; a folder for ansible and for a fleet's checklists."
        ),
    ],
    run: RunId = None,
    stig: Stig = None,
    merge: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Keep this checklist's reviews. Default: the output's."),
    ] = None,
    sign: Annotated[
        Path | None, typer.Option(metavar="KEY", help="Sign the package with this OpenSSH key.")
    ] = None,
    fleet: Annotated[
        bool, typer.Option("--fleet", help="For every host: one POA&M, or a file for each.")
    ] = False,
) -> None:
    """Write a host's evidence for an assessor, or its fixes as an Ansible role."""
    from gemma_forge.cli import exporting

    options = exporting.ExportOptions(form, output, run, stig, merge, sign, fleet)
    exporter = exporting.Exporter(options)
    if fleet:
        exporter.fleet()
    else:
        exporter.one_host()


@app.command(rich_help_panel=PANEL)
def verify(
    package: Annotated[Path, typer.Argument(help="A zip from `export --format package`.")],
    signers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The signer's .pub file, or allowed signers."),
    ] = None,
) -> None:
    """Check a package's checksums and signature, and its statuses against its scanner files."""
    from gemma_forge.cli import exporting

    raise typer.Exit(0 if exporting.verify(package, signers) else 1)


@app.command(rich_help_panel=PANEL)
def status(
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML page.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each host of the record with its open findings, drift, waivers and last scan."""
    from gemma_forge.cli import status as fleet_status

    fleet_status.status(output, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def retire(
    host: Annotated[str, typer.Argument(help="Its name in `status`, its target, or a run on it.")],
) -> None:
    """Take a host out of `status` and the fleet's exports. Its record stays."""
    from gemma_forge.cli import status as fleet_status

    fleet_status.retire(host)


@app.command("import", rich_help_panel=PANEL)
def import_scans(
    paths: Annotated[list[Path], typer.Argument(help="Fetched scans, or folders of them.")],
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete each once it is recorded.")
    ] = False,
) -> None:
    """Bring the scans that the Ansible playbook scan.yml has fetched into the record."""
    from gemma_forge.cli import drifting

    drifting.import_scans(paths, delete=delete)


@app.command(rich_help_panel=PANEL)
def save_fix(
    rule: Annotated[str, typer.Argument(help="The rule's id.")], run: RunId = None
) -> None:
    """Save the Worker's kept script for a rule among the site's own fixes, for review."""
    from gemma_forge.cli import exporting

    exporting.save_fix(rule, run)
