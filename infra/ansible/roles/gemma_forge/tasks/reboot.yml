---
- name: Reboot, and wait as long as the guard may take to bring the host back
  ansible.builtin.reboot:
    reboot_timeout: "{{ gemma_forge_recovery_seconds | int + gemma_forge_fallback_seconds | int }}"
