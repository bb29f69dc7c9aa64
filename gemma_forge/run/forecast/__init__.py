"""What a plan will do to its host: the files, packages and services, the reboots and the risks.

Begin with `model`, which has what a saved plan stores, and `making`, which gathers it. `preview`
runs the plan's changes on the twin, and `changes` names them and sums up what they did.
`activation` tells which fixes will wait for a reboot or a restart, and `risks` finds the evidence
for each known risk. `overview` has the sentences that the page and the terminal share.
"""
