"""More labs beside the first, and real ansible-playbook on them."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from tests.support.cli import COMMAND
from tests.support.lab import Lab

ANSIBLES_OWN = {f"/home/admin/.ansible{name} 700 1000:1000" for name in ("", "/tmp")}


@contextlib.contextmanager
def other_labs(*instances):
    with contextlib.ExitStack() as stack:
        labs = {}
        for instance in instances:
            labs[f"lab{instance}"] = lab = Lab(instance)
            stack.callback(lab.control, "down")
        yield labs
        assert {name: lab.losses() for name, lab in labs.items()} == {name: [] for name in labs}


def playbook(folder, labs, *flags, name="rollout", others=None, rehearsing=False, **variables):
    """Returns its output, and each host's (changed, failed).

    With `rehearsing`, the role has its defaults: it makes a twin, and is given no health URL.
    """
    hosts = (others or {}) | {own: host_variables(lab) for own, lab in labs.items()}
    if not rehearsing:
        variables["gemma_forge_rehearsal"] = False
        for own, lab in labs.items():
            hosts[own]["gemma_forge_health_url"] = lab.environment["FORGE_HEALTH_URL"]
    variables["gemma_forge_command"] = str(COMMAND)
    Path("inventory.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": variables}}))
    command = [
        COMMAND.with_name("ansible-playbook"),
        "-i",
        "inventory.json",
        f"{folder}/{name}.yml",
        *flags,
    ]
    with open("ansible.log", "w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        environment = os.environ | {"ANSIBLE_NOCOLOR": "1", "PWD": os.getcwd()}
        subprocess.run(command, env=environment, check=False, **streams)
    print(said := Path("ansible.log").read_text())
    recap = re.findall(r"^(\w+) +: ok=\d+ +changed=(\d+) +unreachable=0 +failed=(\d+)", said, re.M)
    return said, {host: (int(changed), int(failed)) for host, changed, failed in recap}


def host_variables(lab):
    settings = lab.environment
    user, host, port = re.split("[@:]", settings["FORGE_TARGET"])
    known_hosts = f"-F none -o UserKnownHostsFile={settings['FORGE_KNOWN_HOSTS']}"
    return {
        **{"ansible_user": user, "ansible_host": host, "ansible_port": port},
        "ansible_ssh_private_key_file": settings["FORGE_SSH_KEY"],
        "ansible_ssh_common_args": known_hosts,
        "ansible_become_password": lab.password,
        "ansible_python_interpreter": "auto_silent",
    }
