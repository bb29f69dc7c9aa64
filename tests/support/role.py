"""An Ansible role with one change of a test's own, and then a reboot."""

import json
from pathlib import Path

from tests.support import releases, small_content
from tests.support.cli import invoke


def export(script, folder="fleet"):
    """The change runs `script` beside the fix of the small content's rule `alone`."""
    if not Path("state").exists():
        releases.load("abbff4d")
    invoke("export", "--format", "ansible", "--output", folder)
    role = Path(folder, "roles/gemma_forge")
    plan = json.loads((path := role / "files/plan.json").read_text())
    fix = {"rules": ["alone"], "vendors": True, "script": [small_content.fix_of("alone"), script]}
    change = {"change": 1, "by_worker": False, "pending_reboot": [], "fixes": [fix]}
    path.write_text(json.dumps(plan | {"steps": [change, {"reboot": True, "fixes": []}]}))
    variables = role / "vars/main.yml"
    variables.write_text(f"gemma_forge_steps: 2\n{variables.read_text().splitlines()[-1]}\n")
