---
- name: Note that no change is open
  ansible.builtin.set_fact:
    gemma_forge_rehearsing: true

- name: Rehearse the remaining steps on a twin of the host
  timeout: 0 # it may outlast Ansible's task_timeout; each fix and workload has a limit of its own
  block:
    - name: Rehearse
      ansible.builtin.import_tasks: helper.yml
      vars:
        gemma_forge_verb: rehearse

- name: Check that no other host has failed meanwhile
  ansible.builtin.import_tasks: gate.yml

- name: Note that the rehearsal is over
  ansible.builtin.set_fact:
    gemma_forge_rehearsing: false

- name: Take a checkpoint, arm the watchdog, apply and probe
  ansible.builtin.import_tasks: helper.yml
  vars:
    gemma_forge_verb: apply
