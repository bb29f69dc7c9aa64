"""Keep what a release stores and prints, as a fixture: `python -m tests.record_release COMMIT`.

The release's own code works on the lab. It must have every command that is used here.
"""

import base64
import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import releases, small_content, sound_agents
from tests.support.cli import forge, released_command
from tests.support.fleet import playbook
from tests.support.lab import RULE, Lab
from tests.support.scripted import ScriptedServer
from tests.support.small_benchmark import small_benchmark
from tests.support.terminal import on_a_terminal

COMMANDS = ("remediate", "init", "scan", "drift", "undo", "doctor", "probe", "runs", "transcript")
COMMANDS += ("report", "export", "verify", "status", "import", "save-fix", "instructions")
COMMANDS += (
    "replay",
    "eval",
    "add-case",
    "lab up",
    "lab down",
    "lab reset",
    "lab check",
    "lab ssh",
)
ON_HOST = f"--exclude helper.pyz etc/site var/lib/gemma-forge {small_content.FOLDER[1:]}"
# What the operator has at the end, beside the record itself.
KEPT = ("*.yaml", "fixes/*", "tailoring.xml", "benchmark.xml", "march.json", "lab.zip", "poam.*")
KEPT += ("a.ckl", "package.zip", "signers", "state/*.gz", "state/reviews.json", "state/cases/*")

SITE = f"""\
format: 1
admin_email: ops@site.example
allowed_accounts: [admin, mission]
open_ports: [22/tcp, 80/tcp]
boot_user: bootadmin
tmp_size: 512M
sysadm_group: wheel
fixes: fixes
answers:
  - stig_id: {releases.ANSWERED}
    status: not_applicable
    comment: The storage array encrypts every disk.
    reviewer: ISSO
    expires: 2099-06-30
"""
# A run would try to reach these, so only the exports get them.
SERVERS = """\
log_server: logs.site.example
time_servers: [ntp1.site.example]
name_servers: [192.0.2.1, 192.0.2.3]
"""
WAIVERS = """\
format: 1
waivers:
  - rule: rough
    reason: "It stops the app, see ticket #4711"
    approver: ISSO
    expires: 2099-06-30
"""
TAILORING = (
    '<Tailoring xmlns="http://checklists.nist.gov/xccdf/1.2" id="xccdf_t_tailoring_t">'
    '<version time="2026-01-01T00:00:00">1</version>'
    '<Profile id="xccdf_t_profile_own" extends="xccdf_org.ssgproject.content_profile_stig">'
    f'<title>Own</title><select idref="{RULE}first" selected="true"/></Profile></Tailoring>'
)
# It makes a file, replaces it and changes its mode, so that the store has each kind of step.
WORKERS_SCRIPT = (
    "cd /etc/site; echo 'hard off' > hard.conf; sed -i s/off/on/ hard.conf; chmod 640 hard.conf"
)
COPY_JOURNAL = "cp /var/lib/gemma-forge/journal /run/last-journal || true"


class Operator:
    """Uses the release as a site would, and collects what it prints."""

    def __init__(self, command, lab):
        self.command, self.lab, self.printed = command, lab, {}

    def run(self, *arguments, status=0, **settings):
        ended = forge(*arguments, command=self.command, **settings)
        assert ended.status == status
        return ended

    def keep_json(self, name, *arguments, **settings):
        self.printed[name] = self.run(*arguments, "--json", **settings).json

    def write_settings(self):
        self.run("init", "--output", "init.yaml")
        Path("fixes").mkdir()
        Path("fixes/alone.sh").write_text(f"{small_content.fix_of('alone')}\n")
        Path("site.yaml").write_text(SITE)
        Path("site-with-servers.yaml").write_text(SITE + SERVERS)
        Path("waivers.yaml").write_text(WAIVERS)
        Path("tailoring.xml").write_text(TAILORING)
        small_benchmark({small_content.STIG_IDS["first"]: ("/etc/site/shared.conf", "first on")})
        os.environ |= {"FORGE_SITE": "site.yaml", "FORGE_TAILORING": "tailoring.xml"}

    def harden(self):
        """Run a batch with a harmful fix, undo one rule, refuse one, and let the Worker fix one."""
        self.keep_json("remediate", "remediate", "--no-model", "--exclude", "unwanted")
        self.run("undo", "--rule", "gone")
        asking = ("remediate", "--no-model", "--approve", "--json", "--rule", "unwanted")
        with on_a_terminal(*self.command, *asking, SUDO_USER="operator") as terminal:
            terminal.answer("[s]top: ", "n")
            terminal.answer("Why not?", "the app needs it off")
            terminal.json_at_the_end()
        with ScriptedServer() as server:
            sound_agents.play(server, {"hard": WORKERS_SCRIPT})
            settings = {"llm_base_url": server.url, "health_command": COPY_JOURNAL}
            self.keep_json("agents", "remediate", "--rule", "hard", **settings)
        # Its one long line lists the settings of the kernel under the lab.
        self.printed["journal"] = self.lab.root("grep -v '\"ended\"' /run/last-journal")
        lines = self.run("transcript", "--format", "jsonl").stdout.splitlines()
        self.printed["transcript"] = list(map(json.loads, lines))
        self.run("add-case", "--turn", "1", "--right", "select_rules")
        self.run("save-fix", "hard")

    def watch(self):
        """Find and repair drift, and scan with Ansible twice. The second scan is not imported."""
        os.environ |= releases.SETTINGS
        self.lab.root("rm /etc/site/alone.conf")
        self.keep_json("drift", "drift", status=4)
        self.run("remediate", "--drifted", "--no-model")
        self.run("export", "--format", "ansible", "--output", "role")
        plan = Path("role/roles/gemma_forge/files/plan.json").read_text()
        self.printed["plan"] = json.loads(plan)
        self._fetch_scan()
        self.run("import", "--delete", "lab.zip")
        self._fetch_scan()

    def _fetch_scan(self):
        playbook("role", {"lab": self.lab}, name="scan", gemma_forge_import=False)
        Path("role/scans/lab.zip").rename("lab.zip")

    def export(self):
        """Export a checklist, set a status in it by hand, and export the rest with that review."""
        stig = ("--stig", releases.manual())
        self.run("export", "--format", "cklb", "--output", "a.cklb", *stig)
        checklist = json.loads(Path("a.cklb").read_text())
        checklist["stigs"][0]["rules"][-1] |= {"status": "open", "comments": "No guard at night."}
        Path("a.cklb").write_text(json.dumps(checklist))
        for kind, name in (("cklb", "a.cklb"), ("ckl", "a.ckl"), ("poam", "poam.csv")):
            self.run("export", "--format", kind, "--output", name, *stig)
        self.run("export", "--format", "poam", "--output", "poam.xlsx", *stig)
        self.printed["checklist"] = json.loads(Path("a.cklb").read_text())
        subprocess.run([*"ssh-keygen -q -t ecdsa -C isso -f key -N".split(), ""], check=True)
        Path("signers").write_text(f"isso {Path('key.pub').read_text()}")
        signed = ("--format", "package", "--output", "package.zip", "--sign", "key")
        self.run("export", *signed, *stig, site="site-with-servers.yaml")

    def look(self):
        dry = self.run("remediate", "--dry-run", "--save-plan", "march", "--json")
        self.printed["dry run"] = dry.json
        self.printed["digest of the plan"] = re.search(r"the plan (\w+)", dry.stderr)[1]
        for name in ("scan", "runs", "status"):
            self.keep_json(name, name)
        helps = {name: self.run(*name.split(), "--help").stdout for name in COMMANDS}
        self.printed["flags"] = {
            name: sorted(set(re.findall(r"--[a-z-]+", said))) for name, said in helps.items()
        }


def save(kept, operator):
    shutil.rmtree(kept, ignore_errors=True)
    for path in (path for pattern in KEPT for path in Path().glob(pattern)):
        (copy := kept / "files" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    (kept / "printed.json").write_text(json.dumps(operator.printed) + "\n")
    with contextlib.closing(sqlite3.connect("state/runs.sqlite")) as record:
        [version] = record.execute("PRAGMA user_version").fetchone()
        dump = (*record.iterdump(), f"PRAGMA user_version = {version};\n")
    (kept / "record.sql").write_text("\n".join(dump))
    packed = operator.lab.root(f"tar -C / --format=posix -cz {ON_HOST} | base64")
    (kept / "host.tar.gz").write_bytes(base64.b64decode(packed))
    subprocess.run(["tar", "tzvf", kept / "host.tar.gz"], check=True)


def main(commit):
    kept = releases.FOLDER.resolve() / commit
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lab = Lab(lived_in=False)
        small_content.install(lab)
        os.environ |= lab.environment | {"FORGE_CONTENT": small_content.BENCHMARK}
        os.environ |= {"FORGE_STATE_DIR": "state", "COLUMNS": "200"}
        operator = Operator(released_command(commit), lab)
        operator.write_settings()
        operator.harden()
        operator.watch()
        operator.export()
        operator.look()
        save(kept, operator)
        lab.control("reset")


if __name__ == "__main__":
    main(sys.argv[1])
