"""The command, with one part of the Worker's help taken away. `make bench` measures the loss."""

import sys

from gemma_forge.cli.main import main
from gemma_forge.harness import repeats
from gemma_forge.harness.briefing import cues, worker
from gemma_forge.harness.briefing.templates import Cue
from gemma_forge.harness.tools import worker as worker_tools

part = sys.argv.pop(1)
if part == "briefing":  # the rule's description stays
    worker.findings = lambda found: ""
    cues.cures = lambda found: [Cue("edit", {"tool": "the edit that suits the rule", "path": ""})]
elif part == "resampling":
    repeats.MOST_RESAMPLES = 0
else:
    worker_tools.typed_edits = lambda: []
    cues.cures = lambda found: [cues.COMMANDS]
main()
