"""The embedded lab, seen from outside the product: nothing here uses its SSH or its parsers."""

import re
import subprocess
import urllib.request
from pathlib import Path

from gemma_forge import lab, paths

RULE = "xccdf_org.ssgproject.content_rule_"
CONTENT = "/opt/ssg/ssg-rhel9-ds.xml"
FINGERPRINT = """
find /etc /usr /opt /root /home -not -name '*.pyc' -not -name __pycache__ \\
    -printf '%p %y %m %U:%G %l\n' | sort
find /etc /opt/mission /root /home -type f -exec sha256sum {} + | sort
rpm -qa | sort
systemctl show -p Id -p ActiveState nginx sshd mission-app crond rsyslog firewalld
systemctl list-units --failed --plain --no-legend
sysctl net.ipv4.conf.all; findmnt -rn -o TARGET,VFS-OPTIONS /tmp
ls -d /var/lib/gemma-forge /run/gemma-forge-* 2>/dev/null; true
"""


class Lab:
    def __init__(self):
        lab.up(print, pristine=True)
        self.environment = lab.environment()
        self.password = Path(self.environment["FORGE_SUDO_PASSWORD_FILE"]).read_text().strip()
        self.pristine = self.fingerprint()
        listed = self.root(f"oscap xccdf generate fix --profile stig {CONTENT}")
        self.profile = re.findall(rf"# BEGIN fix .* for '{RULE}(.*)'", listed)

    def root(self, script):
        command = ["bash", paths.infra("lab") / "lab.sh", "root", "bash", "-c", script]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def fingerprint(self):
        return set(self.root(FINGERPRINT).splitlines())

    def differences(self):
        return sorted(self.fingerprint() ^ self.pristine)

    def scan(self, *names):
        """An independent scan with the unmodified profile."""
        rules = " ".join(f"--rule {RULE}{name}" for name in names)
        said = self.root(f"oscap xccdf eval --profile stig --progress {rules} {CONTENT}; true")
        return dict(re.findall(rf"^{RULE}(.+):(\w+)$", said, re.MULTILINE))

    def works(self):
        with urllib.request.urlopen(self.environment["FORGE_HEALTH_URL"], timeout=5) as response:
            return response.status == 200 and lab.ssh(["true"]) == 0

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
