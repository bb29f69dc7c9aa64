---
- name: Remove the role's files
  ansible.builtin.file:
    path: /var/lib/gemma-forge-rollout
    state: absent
  changed_when: false
  check_mode: false
