---
# ansible-playbook -i INVENTORY rollout.yml --ask-become-pass
# roles/gemma_forge/defaults/main.yml has the settings.
- name: Find the hosts that answer, so that one which is down stops no other
  hosts: "{{ gemma_forge_hosts | default('all') }}"
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
  tasks:
    - name: Log in and get root
      ansible.builtin.ping:

    - name: Note the hosts that did
      ansible.builtin.group_by:
        key: gemma_forge_reached
      changed_when: false
      throttle: 1  # or the first wave would be whichever host comes first by chance

- name: Roll out the changes of a gemma-forge run
  hosts: gemma_forge_reached
  serial: "{{ gemma_forge_waves | default([1, '10%', '50%']) }}"
  # A host with an open change must not wait for a slower one: its watchdog would restore it.
  strategy: host_pinned
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
  roles:
    - gemma_forge
