"""Decide what is on offer in a run, in which order, and what is ruled out.

Begin with `worklist`, which holds a `task` for each rule. `offers` groups them into batches.
"""
