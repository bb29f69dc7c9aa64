---
- name: Check the settings
  ansible.builtin.assert:
    quiet: true
    that:
      - not ansible_check_mode
      - (gemma_forge_health_url ~ gemma_forge_health_command ~ gemma_forge_app_units | join) != ""
      - gemma_forge_app_units is not string and gemma_forge_app_data is not string
      - gemma_forge_watchdog_seconds | int >= 30
    fail_msg: >-
      This role cannot run with --check, needs gemma_forge_health_url, _health_command or
      _app_units, takes units and data as lists, and needs a lease of at least 30 seconds.

- name: Check the wave and the app
  ansible.builtin.include_tasks: "{{ item }}"
  loop: [gate.yml, url.yml]

- name: Take the steps
  block:
    - name: Bring the helper and the plan
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: /var/lib/gemma-forge-rollout/
        mode: "0600"
        directory_mode: "0700"
      loop: [helper.pyz, plan.json]
      changed_when: false

    - name: Take each step
      ansible.builtin.include_tasks: step.yml
      loop: "{{ range(gemma_forge_steps) | list }}"
      loop_control:
        loop_var: gemma_forge_step
  always:
    - name: Take the helper and the plan away
      ansible.builtin.file:
        path: /var/lib/gemma-forge-rollout
        state: absent
      changed_when: false
