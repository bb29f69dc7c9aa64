---
- name: Copy the role's files
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /var/lib/gemma-forge-rollout/
    mode: "0600"
    directory_mode: "0700"
  loop: "{{ gemma_forge_files }}"
  diff: false # the site's checks may hold secrets
  changed_when: false
  check_mode: false
