"""Run the installed command as a user would."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from typer.testing import CliRunner

from gemma_forge.cli.main import app

COMMAND = Path(sys.executable).with_name("gemma-forge")


def start(*arguments, command=(COMMAND,), **settings):
    environment = os.environ | {f"FORGE_{k.upper()}": str(v) for k, v in settings.items()}
    return subprocess.Popen(
        [*command, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


class Ended:
    def __init__(self, process):
        try:
            self.stdout, self.stderr = process.communicate(timeout=1200)
        finally:
            process.kill()
        self.status = process.returncode
        print(self.stderr)
        assert "Traceback" not in self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def outcomes(self):
        return {name: rule["outcome"] for name, rule in self.json["rules"].items()}


def forge(*arguments, **settings):
    return Ended(start(*arguments, **settings))


def released_command(commit):
    """Unpacks that release into the current folder, where Python finds it first."""
    repository = Path(__file__).parents[2]
    wanted = (commit, "gemma_forge", "infra")
    archive = subprocess.check_output(["git", "-C", repository, "archive", *wanted])
    subprocess.run(["tar", "x"], input=archive, check=True)
    return sys.executable, "-c", "from gemma_forge.cli.main import main; main()"


def invoke(*arguments):
    """In this process, which saves the seconds that importing ADK takes. Returns its output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def recorded(statement):
    with closing(sqlite3.connect("state/runs.sqlite")) as database:
        return database.execute(statement).fetchall()
