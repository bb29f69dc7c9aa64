"""The registry of daemons: a new module is all that a new daemon needs."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gemma_forge.on_host.daemons.common.registry import format_of
from gemma_forge.remote import helper_archive
from tests.support import docs

USE = """
import json, sys
sys.path[0] = "helper.pyz"
from gemma_forge.on_host.daemons.common.reader import Source
from gemma_forge.on_host.daemons.common.readings import Reading
from gemma_forge.on_host.daemons.common.registry import READERS, format_of
from gemma_forge.on_host.inspection import in_force

reader = READERS["vsftpd"]
expected = list(reader.expected(["anonymous_enable=NO"], []))
reading = Reading(list(reader.read(Source("root"))), frozenset())
found = in_force.judge({"rule": expected}, {"vsftpd": reading}, ())["rule"]
print(json.dumps([found.reason, format_of("/etc/vsftpd/vsftpd.conf").option]))
"""


def test_the_example_of_the_docs_works_as_one_new_module():
    example = docs.example("on_host/daemons/vsftpd.py")
    Path("helper.pyz").write_bytes(helper_archive.build())
    with zipfile.ZipFile("helper.pyz", "a") as archive:
        archive.writestr("gemma_forge/on_host/daemons/vsftpd.py", example)
    Path("root/etc/vsftpd").mkdir(parents=True)
    Path("root/etc/vsftpd/vsftpd.conf").write_text("anonymous_enable=NO\nanonymous_enable=YES\n")

    reason, option = json.loads(subprocess.check_output([sys.executable, "-S", "-c", USE]))

    assert reason == "vsftpd has anonymous_enable: YES, from /etc/vsftpd/vsftpd.conf:2"
    assert option == "{name}={value}"


@pytest.mark.parametrize(
    ("path", "option", "section"),
    [
        ("/etc/security/limits.conf", "{name} {value}", ""),
        ("/etc/security/limits.d/a.conf", "{name} {value}", ""),
        ("/etc/security/faillock.conf", "{name} = {value}", ""),
        ("/etc/systemd/logind.conf.d/a.conf", "{name}={value}", "Login"),
        ("/etc/systemd/system/a.service", "{name}={value}", ""),
        ("/etc/sudoers.d/a.sh", "Defaults {name}={value}", ""),
        ("/etc/unknown.conf", "", ""),
    ],
)
def test_the_most_specific_glob_decides_a_files_format(path, option, section):
    assert (format_of(path).option, format_of(path).section) == (option, section)
