"""Pack the program that the Ansible role runs on each host."""

from importlib import resources

from gemma_forge.target.channel import helper_archive

_MODULES = ("__init__", "trial", "local_host", "rollout", "role_scan")
# The watchdog runs from the same file, and should need as little of Python as it can.
_MAIN = """\
from gemma_forge.target.helper.main import main

def take_step(*arguments):
    from gemma_forge.remediation import rollout

    rollout.serve(*arguments)

main(take_step)
"""


def archive() -> bytes:
    folder = resources.files(__package__)
    modules = {
        f"gemma_forge/remediation/{name}.py": (folder / f"{name}.py").read_bytes()
        for name in _MODULES
    }
    return helper_archive(_MAIN, modules)
