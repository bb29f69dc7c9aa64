---
- name: Check the settings
  ansible.builtin.assert:
    quiet: true
    that:
      - (gemma_forge_health_url ~ gemma_forge_health_command ~ gemma_forge_app_units | join) != ""
      - gemma_forge_app_units is not string and gemma_forge_app_data is not string
      - gemma_forge_watchdog_seconds | int >= 30
      - gemma_forge_boot_seconds | int >= 60
    fail_msg: >-
      This role needs gemma_forge_health_url, _health_command or _app_units,
      takes units and data as lists, and needs a lease of at least 30 seconds
      and a boot deadline of at least 60.

- name: Check the wave and the app
  ansible.builtin.include_tasks: "{{ item }}"
  loop: [gate.yml, url.yml]

- name: Take the steps
  block:
    - name: Bring the helper and the plan
      ansible.builtin.import_tasks: bring.yml

    - name: Take each step
      ansible.builtin.include_tasks: "{{ 'check.yml' if ansible_check_mode else 'step.yml' }}"
      loop: "{{ range(gemma_forge_steps) | list }}"
      loop_control:
        loop_var: gemma_forge_step
  always:
    - name: Take the helper and the plan away
      ansible.builtin.import_tasks: clean.yml
