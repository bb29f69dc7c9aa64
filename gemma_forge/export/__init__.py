"""Write evidence for an assessor, and the Ansible role for a fleet, from the record alone.

Begin with `evidence`, which assesses a host for every format: `checklist` with `ckl`, `cklb` and
`xccdf`, the POA&M in `poam/`, and the signed `package`, which `verification` checks.
`scanner_files` compares the record with the scanner's own files. `rollout` writes the role.
"""
