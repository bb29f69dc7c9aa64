"""Learn how a host stands before anything is changed.

Begin with `survey`. It runs the checks of `preflight`, asks `known_state` which results of the last
scan still hold, and has `first_scan` put the new scan into the record. `workloads` boots a twin
for `doctor` and `init`.
"""
