"""Keep what a release stores and prints, as a fixture: `python -m tests.record_release COMMIT`."""

import base64
import contextlib
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import small_content, sound_agents
from tests.support.cli import forge, released_command
from tests.support.lab import Lab
from tests.support.scripted import ScriptedServer
from tests.support.stig import small_manual
from tests.support.terminal import on_a_terminal

COMMANDS = ("remediate", "scan", "undo", "doctor", "probe", "runs", "transcript", "report")
COMMANDS += ("export", "eval", "replay", "lab up", "lab down", "lab reset", "lab ssh")
ON_HOST = "etc/site var/lib/gemma-forge"


def make_history(command):
    """A batch with a harmful fix, an undo of one rule, a refusal, and a script of the Worker's."""

    def run(*arguments, **settings):
        ended = forge(*arguments, command=command, **settings)
        assert ended.status == 0
        return ended

    printed = {"remediate": run("remediate", "--no-model", "--json", "--exclude", "unwanted").json}
    run("undo", "--rule", "gone")
    asking = ("remediate", "--no-model", "--approve", "--json", "--rule", "unwanted")
    with on_a_terminal(*command, *asking, SUDO_USER="operator") as terminal:
        terminal.answer("[s]top: ", "n")
        terminal.answer("Why not?", "the app needs it off")
        terminal.json_at_the_end()
    with ScriptedServer() as server:
        sound_agents.play(server, {"hard": small_content.fix_of("hard")})
        run("remediate", "--rule", "hard", llm_base_url=server.url)
    stig = small_manual(*small_content.STIG_IDS.values())
    run("export", "--format", "ansible", "--output", "role")
    run("export", "--format", "cklb", "--output", "a.cklb", "--stig", stig)
    lines = run("transcript", "--format", "jsonl").stdout.splitlines()
    helps = {name: run(*name.split(), "--help").stdout for name in COMMANDS}
    return printed | {
        "dry run": run("remediate", "--dry-run", "--json").json,
        "scan": run("scan", "--json").json,
        "runs": run("runs", "--json").json,
        "transcript": list(map(json.loads, lines)),
        "plan": json.loads(Path("role/roles/gemma_forge/files/plan.json").read_text()),
        "checklist": json.loads(Path("a.cklb").read_text()),
        "flags": {
            name: sorted(set(re.findall(r"--[a-z-]+", said))) for name, said in helps.items()
        },
    }


def main(commit):
    kept = Path(__file__).with_name("releases").resolve() / commit
    kept.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lab = Lab(lived_in=False)
        small_content.install(lab)
        os.environ |= lab.environment | {"FORGE_CONTENT": small_content.BENCHMARK}
        os.environ |= {"FORGE_STATE_DIR": "state", "COLUMNS": "200"}
        printed = make_history(released_command(commit))
        (kept / "printed.json").write_text(json.dumps(printed) + "\n")
        with contextlib.closing(sqlite3.connect("state/runs.sqlite")) as record:
            [version] = record.execute("PRAGMA user_version").fetchone()
            dump = (*record.iterdump(), f"PRAGMA user_version = {version};\n")
        (kept / "record.sql").write_text("\n".join(dump))
        packed = lab.root(f"tar -C / --format=posix -cz {ON_HOST} | base64")
        (kept / "host.tar.gz").write_bytes(base64.b64decode(packed))
        subprocess.run(["tar", "tzvf", kept / "host.tar.gz"], check=True)
        lab.control("reset")


if __name__ == "__main__":
    main(sys.argv[1])
