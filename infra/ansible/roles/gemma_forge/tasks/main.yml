---
- name: Check the settings
  ansible.builtin.assert:
    quiet: true
    that:
      - gemma_forge_rehearsal | string | lower in ["true", "false", "yes", "no"]
      - >-
        gemma_forge_rehearsal | bool
        or (gemma_forge_health_url ~ gemma_forge_health_command ~ gemma_forge_app_units | join) != ""
      - gemma_forge_app_units is not string and gemma_forge_app_data is not string
      - gemma_forge_watchdog_seconds | int >= 30
      - gemma_forge_boot_seconds | int >= 60
    fail_msg: >-
      gemma_forge_rehearsal must be true or false. If it is false, this role needs
      gemma_forge_health_url, _health_command or _app_units. It takes units and data as lists,
      and needs a lease of at least 30 seconds and a boot deadline of at least 60.

- name: Check that no other host has failed, and that the app answers
  ansible.builtin.include_tasks: "{{ item }}"
  loop: [gate.yml, url.yml]

- name: Name this rollout, so that it does not use the results that an interrupted one has left
  ansible.builtin.set_fact:
    gemma_forge_rollout: "began {{ now(utc=true, fmt='%Y-%m-%dT%H:%M:%S.%fZ') }}"

- name: Take the steps
  block:
    - name: Copy the helper and the plan to the host
      ansible.builtin.import_tasks: bring.yml

    - name: Take each step
      ansible.builtin.include_tasks: "{{ 'check.yml' if ansible_check_mode else 'step.yml' }}"
      loop: "{{ range(gemma_forge_steps) | list }}"
      loop_control:
        loop_var: gemma_forge_step
  always:
    - name: Remove the helper and the plan
      ansible.builtin.import_tasks: clean.yml
