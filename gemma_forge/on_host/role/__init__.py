"""The Ansible role's entry points on the host.

The role's tasks (infra/ansible) start the helper once for each thing that they need, and pass a
`request`. Begin with `rollout`, which hands the request to `rehearsal_step`, `change_step`,
`reboot_step` or `role_scan`. The work itself is done by `engine`, as in a run. Since every request
is a process of its own, what one of them must tell the next is kept in a file: see `progress`.
"""
