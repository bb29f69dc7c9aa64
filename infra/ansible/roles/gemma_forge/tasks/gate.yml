---
- name: Stop if another host has failed
  ansible.builtin.assert:
    quiet: true
    that: ansible_play_hosts_all | difference(ansible_play_hosts) | length == 0
    fail_msg: The rollout stops, because another host has failed. This one has no open change.
  when: not ansible_check_mode
