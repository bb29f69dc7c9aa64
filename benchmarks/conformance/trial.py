"""Run one scenario on a pristine lab, then `remediate`, and note what happened.

Whatever is judged comes from outside the product: oscap, the daemons' own tests, and a login.
"""

import contextlib
import functools
import json
import os
import re
import shlex
import sqlite3
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from benchmarks.benched import lab_settings
from tests.support import stig_content
from tests.support.cli import COMMAND
from tests.support.lab import CONTENT, RULE

_FOLDER = "/opt/ssg/scenario"
_PROFILE = "xccdf_conformance_profile_scenario"
_SCRIPT_SECONDS = 60
# Each prints its name if the program refuses its files.
_CONFIG_TESTS = """
for test in 'sshd -t' 'visudo -c' 'rsyslogd -N1' 'chronyd -p -f /etc/chrony.conf' 'pwck -qr'; do
    $test &>/dev/null || echo "$test"
done
"""
# A scenario only writes files. Unless they are loaded, every passing one would be a finding.
_LOAD = """
systemctl daemon-reexec
for unit in sshd postfix firewalld rsyslog chronyd systemd-logind NetworkManager usbguard; do
    systemctl --quiet is-active $unit && systemctl restart $unit &
done
wait
# A unit whose program the scenario has broken goes on restarting until systemd gives it up.
for _ in $(seq 50); do
    systemctl list-units --no-legend --state=activating | grep -q . || break
    sleep 0.2
done
"""


@dataclass
class Trial:
    """What happened in one scenario."""

    name: str
    expected: str  # the scanner's result before the run
    not_run: str = ""  # why the lab cannot be such a host
    error: str = ""  # of a run that did not end well
    outcome: str = ""  # none if the run saw no finding
    doubt: str = ""  # why the run took a rule that the scanner passes for a finding
    reason: str = ""
    changed: tuple[str, ...] = ()  # lines of the host's fingerprint
    broken: tuple[str, ...] = ()  # what worked before the run, and does not after it
    result: str = ""  # the scanner's, after the run; for a fixed rule, also after a reboot
    stock_result: str = ""  # the scanner's after `oscap --remediate`, for a rule left open


class Bench:
    """A lab on which scenarios run one after another."""

    def __init__(self, lab):
        self._lab = lab
        whole = lab.root(f"cat {CONTENT}").encode()
        self._stig = stig_content.cut(whole, [RULE + name for name in lab.profile])
        # With one rule in the content, a scan takes a tenth of the time.
        self._content_of = functools.cache(lambda rule: stig_content.cut(self._stig, [RULE + rule]))

    def run(self, scenario):
        trial = Trial(scenario.name, scenario.expected)
        try:
            return self._fill(trial, scenario)
        except subprocess.CalledProcessError as error:  # the other scenarios still run
            trial.error = f"the lab failed at: {error.cmd[-1].strip()[:100]}"
            return trial

    def _fill(self, trial, scenario):
        lab = self._lab
        if missing := [name for name in scenario.packages if not self._has_package(name)]:
            trial.not_run = f"the lab has no package {missing[0]}"
            return trial
        lab.control("reset")
        trial.not_run = self._set_up(scenario)
        if trial.not_run:
            return trial

        before, broken_before = lab.fingerprint(), self._broken()
        if "login" in broken_before:
            trial.not_run = "it takes the account's login or sudo away"
            return trial
        # Made-up disks and shares in fstab would keep the lab from booting.
        can_boot = not any("/etc/fstab" in line for line in before ^ lab.pristine)
        self._remediate(scenario, trial, has_app="the app" not in broken_before)
        trial.changed = tuple(sorted(lab.fingerprint() ^ before))
        trial.broken = tuple(sorted(self._broken() - broken_before))
        trial.result = self._scan()
        if trial.outcome in ("fixed", "pending_reboot"):
            if can_boot:
                lab.control("reboot")
                trial.result = self._scan()
        elif trial.result != "pass":
            trial.stock_result = self._scan("--remediate")
        return trial

    def _has_package(self, name):
        """Tell whether the lab can supply a package, or has the program of that name anyway."""
        quoted = shlex.quote(name)
        return self._lab.holds(f"dnf list --available {quoted} || command -v {quoted}")

    def _set_up(self, scenario):
        """Make the host as the scenario wants it, or say why the lab cannot be that host."""
        lab = self._lab
        lab.fed(f"mkdir {_FOLDER}; tar x --no-same-owner -C {_FOLDER}", scenario.archive())
        lab.fed(f"cat > {_FOLDER}/content.xml", self._content_of(scenario.rule))
        lab.fed(f"cat > {_FOLDER}/tailoring.xml", self._tailoring(scenario).encode())
        for name in map(shlex.quote, scenario.packages):
            lab.root(f"dnf install -y {name} 2>&1 || command -v {name}")

        script = f"SHARED={_FOLDER}/shared timeout {_SCRIPT_SECONDS} bash "
        script += shlex.quote(scenario.path.name)
        said = lab.root(f"cd {_FOLDER}/rule; {script} </dev/null &>../said; echo $?; cat ../said")
        if missing := re.search(r"(\S+): command not found", said):
            return f"the lab has no command {missing[1]}"
        if not said.startswith("0\n"):
            return f"its script fails in the lab: {said.strip().splitlines()[-1]}"
        lab.holds(_LOAD)
        if (result := self._scan()) != scenario.expected:
            return f"the scanner's result in the lab is {result}"
        return ""

    def _tailoring(self, scenario):
        """Return the STIG's profile cut to the scenario's rule, and with its variables."""
        content = self._content_of(scenario.rule).decode()
        others = set(re.findall(rf'Rule [^>]*id="{RULE}(.+?)"', content)) - {scenario.rule}
        settings = [f'<select idref="{RULE}{name}" selected="false"/>' for name in sorted(others)]
        for name, value in scenario.variables.items():
            idref = quoteattr(f"xccdf_org.ssgproject.content_value_{name}")
            defined = re.search(rf"(?s)Value id={re.escape(idref)}.*?Value>", content)
            if defined and f"selector={quoteattr(value)}" in defined[0]:
                settings.append(f"<refine-value idref={idref} selector={quoteattr(value)}/>")
            elif defined:
                settings.append(f"<set-value idref={idref}>{escape(value)}</set-value>")
        return (
            '<Tailoring xmlns="http://checklists.nist.gov/xccdf/1.2" id="xccdf_t_tailoring_t">'
            '<version time="2026-01-01T00:00:00">1</version>'
            f'<Profile id="{_PROFILE}" extends="xccdf_org.ssgproject.content_profile_stig">'
            f"<title>Scenario</title>{''.join(settings)}</Profile></Tailoring>"
        )

    def _scan(self, options=""):
        """Return the last result that oscap prints."""
        command = f"oscap xccdf eval --skip-validation --progress {options} --profile {_PROFILE}"
        said = self._lab.root(
            f"cd {_FOLDER}; {command} --tailoring-file tailoring.xml content.xml 2>&1; true"
        )
        results = re.findall(rf"^{RULE}.+:(\w+)$", said, re.MULTILINE)
        return results[-1].replace("fixed", "pass") if results else "missing"

    def _broken(self):
        found = set(self._lab.root(_CONFIG_TESTS).splitlines())
        if not self._lab.login_works():
            found.add("login")
        if not self._lab.app_answers():
            found.add("the app")
        return found

    def _remediate(self, scenario, trial, *, has_app):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "tailoring.xml").write_text(self._tailoring(scenario))
            settings = lab_settings(self._lab) | {
                "FORGE_CONTENT": f"{_FOLDER}/content.xml",
                "FORGE_TAILORING": "tailoring.xml",
                "FORGE_STATE_DIR": "state",
            }
            if not has_app:  # the scenario's firewall has closed its port
                settings |= {"FORGE_HEALTH_URL": "", "FORGE_APP_UNITS": "mission-app.service"}
            command = [COMMAND, "remediate", "--no-model", "--no-rehearsal", "--json"]
            done = subprocess.run(
                command, env=os.environ | settings, cwd=folder, capture_output=True, check=False
            )
            trial.doubt = _doubt(Path(folder, "state"), scenario.rule)
        summary = json.loads(done.stdout or "{}")
        if done.returncode:
            trial.error = f"exit status {done.returncode}: {summary.get('error')}"
        if rule := summary.get("rules", {}).get(scenario.rule):
            trial.outcome, trial.reason = rule["outcome"], rule["reason"]


def _doubt(state, rule):
    """Return why the run's first scan found the rule not in force, if it did."""
    if not (state / "runs.sqlite").exists():
        return ""
    with contextlib.closing(sqlite3.connect(state / "runs.sqlite")) as database:
        first = database.execute(
            "SELECT data FROM events WHERE kind = 'scan' ORDER BY id"
        ).fetchone()
    found = json.loads(first[0])["enforcement"].get(rule) if first else None
    return found["reason"] if found and found["force"] != "in force" else ""
