"""Run the installed command as a user would."""

import json
import os
import pty
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from typer.testing import CliRunner

from gemma_forge.cli.main import app

COMMAND = Path(sys.executable).with_name("gemma-forge")
_WITH_A_TWIN = ("remediate", "doctor", "init")


class SayingYes(subprocess.Popen):
    """On a terminal, at which a person says yes to every question."""

    def __init__(self, argv, environment):
        self._ours, theirs = pty.openpty()
        environment = environment | {"TERM": "dumb"}
        streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
        super().__init__(argv, env=environment, text=True, **streams)
        os.close(theirs)
        os.write(self._ours, b"y\n" * 20)
        self._shown = ThreadPoolExecutor(1).submit(self._read)

    def _read(self):
        shown = b""
        with suppress(OSError):  # the command has ended
            while chunk := os.read(self._ours, 1 << 16):
                shown += chunk
        os.close(self._ours)
        return shown.decode(errors="replace")

    def communicate(self, timeout):
        return super().communicate(timeout=timeout)[0], self._shown.result(timeout)


def start(*arguments, command=(COMMAND,), approving=False, rehearsing=False, **settings):
    """Only tests of the rehearsal have one. The others are about what guards the host itself."""
    is_a_release = "-c" in command  # see `released_command`
    if arguments and arguments[0] in _WITH_A_TWIN and not (rehearsing or is_a_release):
        arguments = (*arguments, "--no-rehearsal")
    environment = os.environ | {f"FORGE_{k.upper()}": str(v) for k, v in settings.items()}
    if approving:
        return SayingYes([*command, *arguments, "--approve"], environment)
    return subprocess.Popen(
        [*command, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


class Ended:
    def __init__(self, process, seconds=1200):
        try:
            self.stdout, self.stderr = process.communicate(timeout=seconds)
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
    if not Path("state/runs.sqlite").exists():
        return []
    with closing(sqlite3.connect("state/runs.sqlite")) as database:
        return database.execute(statement).fetchall()
