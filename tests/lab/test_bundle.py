"""The air gap: a network namespace that has only its own loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RULE = "sshd_disable_root_login"
OFFLINE = f"""
ip link set lo up
test -z "$(ip route)"
ssh-keygen -Y check-novalidate -n gemma-forge -s bundle.tar.sha256.sig <bundle.tar.sha256 >&2
sha256sum --check bundle.tar.sha256 >&2
tar xf bundle.tar
gemma-forge-bundle/install.sh >&2
PATH=$HOME/.local/opt/gemma-forge/bin:$PATH
trap 'gemma-forge lab down' EXIT
gemma-forge lab reset
FORGE_TAILORING=tailoring.xml gemma-forge remediate --rule {RULE} --json
"""


@pytest.mark.lab
@pytest.mark.slow(minutes=15)
def test_the_bundle_installs_and_the_embedded_model_fixes_a_rule(lab, tmp_path):
    subprocess.run(["ssh-keygen", "-qt", "ecdsa", "-N", "", "-f", "key"], check=True)
    arguments = f"ARGS=--model --output {tmp_path}/bundle.tar --sign {tmp_path}/key"
    subprocess.run(["make", "--directory", ROOT, "bundle", arguments], check=True)
    lab.tailoring(RULE)
    path = [p for p in os.environ["PATH"].split(":") if not p.startswith(str(ROOT))]
    bare = {"HOME": tmp_path / "home", "PATH": ":".join(path), "FORGELAB_INSTANCE": "1"}
    command = ["unshare", "--net", "bash", "-ec", OFFLINE]
    summary = json.loads(subprocess.check_output(command, env=bare))

    assert (summary["mode"], summary["rules"][RULE]["outcome"]) == ("agents", "fixed")
    assert summary["tokens"]["completion"] > 0
    listed = json.loads(Path("gemma-forge-bundle/sbom.cdx.json").read_text())["components"]
    wheels = list(Path("gemma-forge-bundle/wheels").iterdir())
    assert sum(component["type"] == "library" for component in listed) == len(wheels)
