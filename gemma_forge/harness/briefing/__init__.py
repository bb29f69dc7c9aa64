"""Everything that the agents are told, beyond their instructions.

Each message ends with the call that comes next, because a small model follows that and not a
sequence in its instructions. What decides stands last, where no cut reaches it. Numbers passed to
`shorten` and `as_output` are tokens.
"""
