"""The real commands, in this process, on a host in memory. And what each output says of it."""

import copy
import csv
import json
import re
from pathlib import Path

import yaml
from typer.testing import CliRunner

from gemma_forge.cli import commands
from gemma_forge.cli.main import app
from gemma_forge.errors import ForgeError
from gemma_forge.record.store import Record
from gemma_forge.remediation.change.approval import No, Yes
from gemma_forge.run import connection, undo
from tests.support.cli import invoke
from tests.support.machine import Machine, MachineProber, MachineScanner
from tests.support.stig import small_manual


async def _scanner_for(host, *_):
    return MachineScanner(host)


class Site:
    def __init__(self, monkeypatch, fixes, stig_ids=None, **machine):
        self.stig_ids = stig_ids or {name: f"RHEL-09-{n:06}" for n, name in enumerate(fixes)}
        self.machine = Machine(
            fixes, stig_ids={r: [i] for r, i in self.stig_ids.items()}, **machine
        )
        self.asked, self.declined, self._at_crash = [], (), None
        monkeypatch.setenv("FORGE_TARGET", "admin@web1")
        monkeypatch.setenv("SUDO_USER", "operator")
        monkeypatch.setattr(connection, "open_host", lambda *_: self.machine.client())
        monkeypatch.setattr(connection, "scanner_for", _scanner_for)
        monkeypatch.setattr(connection, "prober_for", MachineProber)
        monkeypatch.setattr(undo, "EvidenceScanner", MachineScanner)
        monkeypatch.setattr(commands, "Approver", lambda _: self)
        write = Record._write
        monkeypatch.setattr(Record, "_write", lambda *given: self._at_crash or write(*given))

    async def ask(self, proposal):
        self.asked += proposal.steps
        refused = tuple(step.rule for step in proposal.steps if step.rule in self.declined)
        return No(refused, "not on this host", "operator") if refused else Yes()

    def command(self, *arguments):
        """Its `error` is the one that the command would print. A fake host has no twin."""
        if arguments[0] == "remediate":
            arguments = (*arguments, "--no-rehearsal")
        result = CliRunner().invoke(app, list(map(str, arguments)))
        if not isinstance(result.exception, ForgeError | SystemExit | None):
            raise result.exception
        result.error = result.exception
        return result

    def run(self, *flags, decline=None, agents=False):
        """Returns the JSON."""
        self.declined = decline or ()
        flags += ("--approve",) * (decline is not None) + ("--no-model",) * (not agents)
        self.last = self.command("remediate", "--json", *flags)
        return json.loads(self.last.stdout)

    def crash(self, *flags, at):
        """The controller dies at the host's request number `at`, if the run gets that far."""
        requests = iter(range(at))

        def die(_):
            if next(requests, None) is None:
                machine = self.machine
                now = (machine.saved or machine.state, machine.on_host)  # the watchdog restores
                self._at_crash = self._at_crash or copy.deepcopy(now)
                raise ForgeError("It is killed.", "")

        self.machine.before_request = die
        told = self.run(*flags)
        self.machine.before_request = lambda _: None
        if not self._at_crash:
            return told
        (self.machine.state, self.machine.on_host), self._at_crash = self._at_crash, None
        self.machine.saved, self.machine.has_rebooted = None, False
        return None

    def undo(self, *arguments):
        return self.command("undo", *arguments)

    def report(self, *arguments):
        invoke("report", "--output", "report.html", *arguments)
        return Path("report.html")

    def reported(self, *arguments):
        rows = r'<tbody id="rule-(\S+)" data-severity="\w+" data-outcome="(\w+)"'
        return dict(re.findall(rows, self.report(*arguments).read_text()))

    def _export(self, form, output, *arguments):
        Path(output).unlink(missing_ok=True)
        stig = small_manual(*self.stig_ids.values())
        invoke("export", *arguments, "--format", form, "--output", output, "--stig", stig)

    def checklist(self, *arguments):
        self._export("cklb", "a.cklb", *arguments)
        listed = json.loads(Path("a.cklb").read_text())["stigs"][0]["rules"]
        return dict(zip(self.stig_ids, listed, strict=True))

    def poam(self):
        """Each open rule's comment."""
        self._export("poam", "a.csv")
        with open("a.csv", encoding="utf-8-sig", newline="") as file:
            return dict(
                row["Comments"].split("\n", 1)[1].rpartition("\n")[0].split(": ", 1)
                for row in csv.DictReader(file)
            )

    def plan(self, *arguments):
        """The role's, or None where there is nothing to roll out."""
        ended = self.command("export", *arguments, "--format", "ansible", "--output", "fleet")
        if ended.error:
            assert "no kept change" in ended.error.cause
            return None
        return json.loads(Path("fleet/roles/gemma_forge/files/plan.json").read_text())

    def role(self, *arguments):
        steps = (self.plan(*arguments) or {"steps": []})["steps"]
        return [rule for step in steps for fix in step.get("fixes", ()) for rule in fix["rules"]]


def outcomes(told):
    return {name: rule["outcome"] for name, rule in told["rules"].items()}


def write_yaml(monkeypatch, variable, content):
    """Write a waiver file or a site file, and name it in that variable."""
    path = Path(f"{variable.lower()}.yaml")
    path.write_text(yaml.safe_dump(content))
    monkeypatch.setenv(variable, str(path))


def waive(monkeypatch, *entries):
    usual = {"reason": "The app needs it", "approver": "ISSO", "expires": "2099-01-01"}
    write_yaml(monkeypatch, "FORGE_WAIVERS", [usual | entry for entry in entries])


def answer(monkeypatch, *entries, **keys):
    usual = {"status": "not_a_finding", "comment": "Seen", "reviewer": "ISSO"}
    answers = [usual | {"expires": "2099-01-01"} | entry for entry in entries]
    write_yaml(monkeypatch, "FORGE_SITE", {"answers": answers, **keys})
