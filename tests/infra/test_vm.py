"""The VM has never been booted. Each of its files is held to its own tool's validator."""

import base64
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from gemma_forge import paths


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture(autouse=True)
def rendered(own_settings):
    needs("envsubst")
    subprocess.run([paths.infra("vm") / "vm.sh", "render", "."], check=True)


@pytest.mark.parametrize(
    "command",
    [
        "cloud-init schema --config-file user-data",
        "virt-xml-validate domain.xml domain",
        "virt-xml-validate network.xml network",
        "virsh --connect test:///default net-define network.xml",
    ],
)
def test_its_own_tool_accepts(command):
    needs(command.split()[0])
    said = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    assert said.returncode == 0, said.stdout + said.stderr


def test_the_guest_gets_the_keys_and_the_app_whole_and_never_the_password():
    written = Path("user-data").read_text()
    given = yaml.safe_load(written)
    [admin], app = given["users"], paths.infra("lab") / "guest/app.py"
    assert given["ssh_keys"]["ecdsa_private"] == Path("host_key").read_text()
    assert admin["ssh_authorized_keys"] == [Path("id_ecdsa.pub").read_text().strip()]
    assert admin["hashed_passwd"].startswith("$6$")
    assert base64.b64decode(given["write_files"][0]["content"]) == app.read_bytes()
    assert Path("password").read_text().strip() not in written
    assert "${" not in written
