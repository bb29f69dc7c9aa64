---
- name: Check that no other host has failed
  ansible.builtin.import_tasks: gate.yml

- name: Take the step as a transaction
  vars:
    gemma_forge_recovery_seconds: "{{ gemma_forge_watchdog_seconds | int + 240 }}"
    # A trial boot may use its deadline twice, before and after the initramfs. Two boots follow.
    gemma_forge_fallback_seconds: "{{ 4 * gemma_forge_boot_seconds | int }}"
  block:
    - name: Take a checkpoint, arm the watchdog, apply and probe
      ansible.builtin.import_tasks: helper.yml
      vars:
        gemma_forge_verb: apply

    - name: Rehearse first, if the step waits for that
      ansible.builtin.include_tasks: rehearse.yml
      when: gemma_forge_done.stdout_lines[1:] == ["rehearse"]

    - name: Note what is open
      ansible.builtin.set_fact:
        gemma_forge_open: "{{ (gemma_forge_done.stdout_lines + ['', ''])[1] }}"

    - name: Judge it from outside
      when: gemma_forge_open != ""
      block:
        - name: Reboot
          ansible.builtin.import_tasks: reboot.yml
          when: gemma_forge_open == "reboot"

        - name: Probe the login
          ansible.builtin.wait_for_connection:
            timeout: 20
            sleep: 10 # each try with a broken PAM stack counts towards a lockout

        - name: Ask how the boot went
          ansible.builtin.import_tasks: helper.yml
          vars:
            gemma_forge_verb: booted
          when: gemma_forge_open == "reboot"

        - name: Probe the app
          ansible.builtin.import_tasks: url.yml
          vars:
            gemma_forge_tries: "{{ 15 if gemma_forge_open == 'reboot' else 2 }}"

        - name: Keep it
          ansible.builtin.import_tasks: helper.yml
          vars:
            gemma_forge_verb: keep
  rescue:
    - name: Note the failure
      ansible.builtin.set_fact:
        gemma_forge_failure: "{{ ansible_failed_result.msg | default('') }}"

    - name: Stop the rollout, with nothing to restore
      ansible.builtin.fail:
        msg: "{{ gemma_forge_failure | trim }} That step has changed nothing."
      when: gemma_forge_rehearsing | default(false) | bool

    - name: Wait for a login, which may work only once the watchdog has restored the host
      ansible.builtin.wait_for_connection:
        timeout: >-
          {{ gemma_forge_recovery_seconds | int
          + (gemma_forge_fallback_seconds | int if gemma_forge_open | default('') == 'reboot' else 0) }}
        sleep: 10

    - name: Restore the checkpoint
      ansible.builtin.import_tasks: helper.yml
      vars:
        gemma_forge_verb: restore

    - name: Note whether the host must leave a trial boot first
      ansible.builtin.set_fact:
        gemma_forge_restored: "{{ gemma_forge_done.stdout_lines | first }}"
        gemma_forge_falling_back: "{{ gemma_forge_done.stdout_lines[1:] == ['reboot'] }}"

    - name: Finish the restore on the last good boot entry
      when: gemma_forge_falling_back | bool
      block:
        - name: Reboot
          ansible.builtin.import_tasks: reboot.yml

        - name: Restore the rest
          ansible.builtin.import_tasks: helper.yml
          vars:
            gemma_forge_verb: restore

    - name: Check that the app is back
      ansible.builtin.import_tasks: url.yml
      vars:
        gemma_forge_tries: 30

    - name: Stop the rollout
      ansible.builtin.fail:
        msg: >-
          {{ gemma_forge_failure }} That step is reverted. {{ gemma_forge_restored }}
          {{ gemma_forge_done.stdout | default('') | trim }}
