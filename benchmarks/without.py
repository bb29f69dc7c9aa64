"""The command, with one part of the Worker's help taken away. `make bench` measures the loss."""

import sys

from gemma_forge.cli.main import main
from gemma_forge.harness.briefing import cues, worker
from gemma_forge.harness.tools import tries

part = sys.argv.pop(1)
if part == "briefing":  # the rule's description stays
    worker.findings = lambda found: ""
    cues.cures = lambda found: ["Call the edit that suits the rule, or try_fix."]
else:
    every_tool = tries.tools
    kept = ("search_host", "try_fix")
    tries.tools = lambda operations: [t for t in every_tool(operations) if t.__name__ in kept]
    cues.cures = lambda found: [cues.SCRIPT]
main()
