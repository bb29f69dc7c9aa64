"""Connect a run to the engine's rehearsal, and record what that finds.

Begin with `rehearser`. `vetting` tries a model's script by itself first, and `proposing` goes on
with one that changes the site's own files. `wording` says why a fix was left out.
"""
