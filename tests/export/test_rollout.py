import json
import os
import subprocess
from pathlib import Path

from tests.support.cli import COMMAND, invoke


def test_the_role_holds_only_kept_scripts_as_data_and_passes_ansible_lint(world):
    invoke("export", "--format", "ansible", "--output", "fleet")
    plan = json.loads(Path("fleet/roles/gemma_forge/files/plan.json").read_text())
    assert [(step["change"], step["fixes"]) for step in plan["steps"]] == [
        (3, [{"rules": ["ssh"], "vendors": False, "script": ["pass:ssh"]}]),
        (4, [{"rules": ["motd"], "vendors": True, "script": ["pass:motd"]}]),
    ]
    assert not [path for path in Path("fleet").rglob("*.yml") if "pass:" in path.read_text()]
    command = ["ansible-lint", "--offline", "--strict", "--profile", "production"]
    path = {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
    subprocess.run(command, cwd="fleet", env=os.environ | path, check=True)
