"""Connect a run to the engine's rehearsal, and record what that finds.

Begin with `rehearser`. `wording` says why a fix was left out.
"""
