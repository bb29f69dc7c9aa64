"""The command, with one part of the Worker's help taken away. `make bench` measures the loss."""

import sys

from gemma_forge.cli.main import main
from gemma_forge.harness.briefing import cues, worker
from gemma_forge.harness.tools import worker as worker_tools

part = sys.argv.pop(1)
if part == "briefing":  # the rule's description stays
    worker.findings = lambda found: ""
    cues.cures = lambda found: ["Call the edit that suits the rule, or try_fix."]
else:
    worker_tools.typed_edits = lambda: []
    cues.cures = lambda found: [cues.SCRIPT]
main()
