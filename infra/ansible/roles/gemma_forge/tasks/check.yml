---
- name: Tell what the step would fix
  ansible.builtin.import_tasks: helper.yml
  vars:
    gemma_forge_verb: check
