"""Write evidence for an assessor, and the Ansible role for a fleet, from the record alone.

Begin with `assessment`, which gives each of DISA's requirements its status. `evidence` builds on it
for every format: `checklist` with `ckl` and `cklb`, the POA&M in `poam/`, and the signed `package`,
which `verification` checks. `scanner_files` compares the record with the scanner's own files.
`marks` and `review_notes` keep what people have written from one export to the next. `rollout`
writes the role.
"""
