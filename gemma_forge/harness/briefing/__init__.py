"""Everything that the agents are told, beyond their instructions.

Begin with `turn`, which opens each role's turn. `architect`, `worker` and `auditor` gather the
facts for one role each, and `cues` chooses the Worker's next tool. `templates` words both with the
Jinja files in `../instructions`.

Each message ends with a cue. The facts that decide stand last, so that shortening a message does
not remove them. Numbers passed to `shorten` and `as_output` count tokens.
"""
