---
# ansible-playbook -i INVENTORY rollout.yml --ask-become-pass
# Say what guards the app first: see roles/gemma_forge/defaults/main.yml.
- name: Roll out the changes of a gemma-forge run
  hosts: "{{ gemma_forge_hosts | default('all') }}"
  serial: "{{ gemma_forge_waves | default([1, '10%', '50%']) }}"
  # A host with an open change must not wait for a slower one: its watchdog would restore it.
  strategy: host_pinned
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
  roles:
    - gemma_forge
