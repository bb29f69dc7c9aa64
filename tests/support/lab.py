"""The embedded lab, seen from outside the product: nothing here uses its SSH or its parsers."""

import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

from lxml import etree

from gemma_forge import paths
from tests.support import stig_content

RULE = "xccdf_org.ssgproject.content_rule_"
CONTENT = "/opt/ssg/ssg-rhel9-ds.xml"
STIG_CONTENT = "/opt/ssg/stig-only-ds.xml"
FINGERPRINT = Path(__file__).with_name("fingerprint.sh").read_text()
LEFT_BEHIND = """
ls -d /var/lib/gemma-forge /run/gemma-forge-* 2>/dev/null
find /etc/systemd -name 'gemma-forge*'
systemctl list-units --all --plain --no-legend 'gemma-forge*'
"""
SQL = "runuser -u postgres -- psql -At mission -c"


def wait_for(condition, seconds=180):
    """Returns how long it took."""
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < seconds
        time.sleep(0.2)
    return time.monotonic() - began


def added_in(drift):
    """Return what a drift calls new, but for the keys that the lived-in users keep adding."""
    theirs = ("for analyst", "for developer")
    return [one for one in drift["added"] if not one["name"].endswith(theirs)]


def shows_no_drift(ended):
    told = ended.json
    return told["status"] == "complete" and not (told["worse"] or added_in(told))


class Lab:
    def __init__(self, instance=None, *, lived_in=True):
        self._lived_in, self._day, self._cut = lived_in, None, None
        self.own_settings, self.profile_name = {}, "stig"  # for a benchmark's run
        self._variables = os.environ | ({"FORGELAB_INSTANCE": str(instance)} if instance else {})
        self.name = f"forgelab{self._variables.get('FORGELAB_INSTANCE', '')}"
        self.control("build")
        self.control("reset")
        self.environment = dict(line.split("=", 1) for line in self.control("env").splitlines())
        self.password = Path(self.environment["FORGE_SUDO_PASSWORD_FILE"]).read_text().strip()
        listed = self.root(f"oscap xccdf generate fix --profile stig {CONTENT}")
        self.profile = re.findall(rf"# BEGIN fix .* for '{RULE}(.*)'", listed)

    def add_stig_content(self):
        """For tests, in which loading all the content would take most of the time."""
        whole = self.root(f"cat {CONTENT}").encode()
        self._cut = stig_content.cut(whole, [RULE + name for name in self.profile])
        self.fed(f"cat > {STIG_CONTENT}", self._cut)
        self.pristine = self.fingerprint()

    def control(self, *arguments):
        if self._lived_in and arguments == ("reset",):
            arguments += ("--lived-in",)
        command = ["bash", paths.infra("lab") / "lab.sh", *arguments]
        said = subprocess.check_output(command, env=self._variables, errors="backslashreplace")
        if arguments[0] == "reset" and self._cut:
            self.fed(f"cat > {STIG_CONTENT}", self._cut)
        # A reset dates admin's password today, and midnight may have passed since the last one.
        if arguments[0] == "reset" and self._day != (today := int(time.time() // 86400)):
            self._day, self.pristine = today, self.fingerprint()
        return said

    def losses(self):
        """The others' work that is lost, and the workers that have stopped."""
        try:
            self.control("check")
        except subprocess.CalledProcessError as error:
            found = re.findall(r"^LOST (.*)", error.stdout, re.MULTILINE)
            return found or [f"The check itself failed, with exit status {error.returncode}."]
        return []

    def admin_works(self):
        """The second administrator adds an account and edits /etc; `losses` then covers that."""
        self.control("admin-works")

    def root(self, script):
        return self.control("root", "bash", "-c", script)

    def fed(self, script, data):
        command = ["bash", paths.infra("lab") / "lab.sh", "root", "bash", "-c", script]
        variables = self._variables | {"FORGELAB_STDIN": "1"}
        return subprocess.check_output(command, env=variables, input=data).decode()

    def holds(self, check):
        return self.root(f"( set -e\n{check}\n) >/dev/null 2>&1; echo $?").strip() == "0"

    def succeeds(self, script):
        """Run one of a case's scripts. What it prints is shown if the test fails."""
        try:
            print(self.control("root", "bash", "-ec", script))
        except subprocess.CalledProcessError as error:
            print(error.stdout)
            return False
        return True

    def fingerprint(self):
        return set(self.root(FINGERPRINT).splitlines())

    def differences(self):
        return sorted(self.fingerprint() ^ self.pristine) + self.left_behind()

    def left_behind(self):
        return self.root(LEFT_BEHIND).splitlines()

    def add_row(self):
        self.root(f"{SQL} \"INSERT INTO assets (name) VALUES ('new')\"")

    def rows(self):
        return int(self.root(f"{SQL} 'SELECT count(*) FROM assets'"))

    def scan(self, *names):
        """An independent scan with the unmodified content and profile."""
        chosen = " ".join(f"--rule {RULE}{name}" for name in names)
        return self.oscap(chosen and f"--skip-validation {chosen}")

    def oscap(self, options):
        """The last result that it prints for each rule."""
        options += f" --profile {self.profile_name}"
        said = self.root(f"oscap xccdf eval --progress {options} {CONTENT}; true")
        return dict(re.findall(rf"^{RULE}(.+):(\w+)$", said, re.MULTILINE))

    def failed_by_benchmark(self, data):
        """The STIG IDs, by an independent scan with DISA's unmodified file."""
        script = (
            "cd /run; cat > b.xml; oscap xccdf eval --profile '(all)' --progress b.xml; rm b.xml"
        )
        said = self.fed(script, data)
        rules = etree.XML(data).iter("{*}Rule")
        return [r.findtext("{*}version") for r in rules if f"{r.get('id')}:fail" in said]

    def works(self):
        return self.app_answers() and self.login_works()

    def app_answers(self, seconds=5):
        """From outside."""
        try:
            urllib.request.urlopen(self.environment["FORGE_HEALTH_URL"], timeout=seconds).close()
        except OSError:
            return False
        return True

    def login_works(self):
        """OpenSSH's client can log in and get root."""
        command = ["bash", paths.infra("lab") / "lab.sh", "ssh", "sudo -kS id -u"]
        said = subprocess.run(
            command,
            env=self._variables,
            input=self.password,
            capture_output=True,
            text=True,
            check=False,
        )
        return said.stdout == "0\n"

    def home_with_alias(self, alias):
        """A home folder whose SSH configuration has another name for the lab."""
        _, host, port = re.split("[@:]", self.environment["FORGE_TARGET"])
        Path("home/.ssh").mkdir(parents=True)
        Path("home/.ssh/config").write_text(f"Host {alias}\nHostName {host}\nPort {port}\n")
        return Path("home").resolve()

    def tailoring(self, *names):
        """The STIG profile cut to a few rules, as a site would cut it, so that scans are quick."""
        off = "".join(
            f'<select idref="{RULE}{name}" selected="false"/>'
            for name in self.profile
            if name not in names
        )
        Path("tailoring.xml").write_text(
            '<Tailoring xmlns="http://checklists.nist.gov/xccdf/1.2" id="xccdf_t_tailoring_t">'
            '<version time="2026-01-01T00:00:00">1</version>'
            '<Profile id="xccdf_t_profile_few" extends="xccdf_org.ssgproject.content_profile_stig">'
            f"<title>Few</title>{off}</Profile></Tailoring>"
        )
        return "tailoring.xml"
