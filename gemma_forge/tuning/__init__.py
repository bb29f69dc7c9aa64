"""Tune the agents' instructions by asking a model about recorded situations again.

Nothing here reaches a host. Begin with `replayer`, which asks the model. `replay` repeats one turn
of a run. `evaluation` scores instructions on the `cases`, with the statistics in `scores`.
`optimizer` looks for better instructions through `search`. The built-in cases are in `suite/`.
"""
