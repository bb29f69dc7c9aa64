"""`rehearse`: a run on the twin alone. It changes nothing on the host, and writes no record.

Begin with `command`, which takes it from start to end. `twin_run` has how the rules stand on the
twin after the ready fixes, and the operations with which the agents go on there. `outcomes` makes
the summary of that, and `planning` the plan for the host.
"""
