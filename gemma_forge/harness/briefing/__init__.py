"""Everything that the agents are told, beyond their instructions.

Begin with `turn`, which opens each role's turn. `architect`, `worker` and `auditor` word the
messages for one role each, and `cues` chooses the Worker's next tool.

Each message ends with the call that comes next, because a small model follows that and not a
sequence in its instructions. The facts that decide stand last, so that shortening a message does
not remove them. Numbers passed to `shorten` and `as_output` count tokens.
"""
