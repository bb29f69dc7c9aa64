"""What a run and the Ansible role both do with fixes. Python 3.9's standard library only.

Begin with `trial`, which applies fixes under a checkpoint and gathers the evidence for a verdict.
"""
