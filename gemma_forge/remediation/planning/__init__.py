"""Decide which rules a run can work on next, in which order, and with which fixes.

Begin with `worklist`, which holds a `task` for each rule. `order` says which rules go first,
`offers` groups them, and `batches` splits a batch that was reverted. `memory` gathers the ready
fixes and what earlier runs found out. `access`, `in_use`, `obstacles`, `site_needs`, `clashes` and
`refusals` say what stands in a rule's way. `plan` predicts a whole run for --dry-run.
"""
