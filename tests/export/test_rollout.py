import json
import os
import subprocess
from pathlib import Path

from tests.support.cli import COMMAND, invoke


def test_the_role_holds_only_kept_scripts_as_data_and_passes_ansible_lint(world):
    invoke("export", "--format", "ansible", "--output", "fleet")
    plan = json.loads(Path("fleet/roles/gemma_forge/files/plan.json").read_text())
    fixes = [(step["change"], fix) for step in plan["steps"] for fix in step["fixes"]]
    assert [(number, fix["rules"], fix["source"], fix["script"]) for number, fix in fixes] == [
        (3, ["ssh"], "model", ["pass:ssh"]),
        (4, ["motd"], "vendor", ["pass:motd"]),
    ]
    assert not [path for path in Path("fleet").rglob("*.yml") if "pass:" in path.read_text()]
    command = ["ansible-lint", "--offline", "--strict", "--profile", "production"]
    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    subprocess.run(command, cwd="fleet", env=os.environ | path, check=True)
