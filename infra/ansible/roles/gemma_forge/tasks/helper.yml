---
# One call of the helper. gemma_forge/on_host/role/request.py declares the request and the answer.
- name: Have the helper {{ gemma_forge_verb }}
  ansible.builtin.command:
    argv: [python3, -I, /var/lib/gemma-forge-rollout/helper.pyz, step]
    stdin: "{{ gemma_forge_request | to_json | b64encode }}"
  vars:
    gemma_forge_request:
      verb: "{{ gemma_forge_verb }}"
      step: "{{ gemma_forge_step }}"
      rollout: "{{ gemma_forge_rollout | default('') }}"
      lease: "{{ gemma_forge_watchdog_seconds }}"
      boot_seconds: "{{ gemma_forge_boot_seconds | int }}"
      fix_seconds: "{{ gemma_forge_fix_seconds }}"
      content: "{{ gemma_forge_content }}"
      health_url: "{{ gemma_forge_health_url }}"
      health_command: "{{ gemma_forge_health_command }}"
      app_units: "{{ gemma_forge_app_units }}"
      app_data: "{{ gemma_forge_app_data }}"
      allow_reboot: "{{ gemma_forge_allow_reboot | bool }}"
      rehearsal: "{{ gemma_forge_rehearsal | bool }}"
      target: "{{ inventory_hostname }}"
      time: "{{ now(utc=true, fmt='%Y-%m-%dT%H:%M:%S.%fZ') }}"
      today: "{{ now(fmt='%Y-%m-%d') }}"
  register: gemma_forge_done
  no_log: true # the health command or the URL may hold a secret
  ignore_unreachable: true
  failed_when: false
  check_mode: false
  changed_when: >-
    gemma_forge_done.rc | default(1) == 0
    and (gemma_forge_verb == "keep" or gemma_forge_done.stdout_lines[1:] == ["needed"])

- name: Read its answer
  ansible.builtin.assert:
    that: gemma_forge_done.rc | default(1) == 0
    success_msg: "{{ (gemma_forge_done.stdout_lines | default([]) + ['']) | first }}"
    fail_msg: >-
      {{ gemma_forge_done.stderr | default('', true) or gemma_forge_done.msg | default('No answer.') }}
