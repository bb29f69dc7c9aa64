---
# ansible-playbook -i INVENTORY scan.yml --ask-become-pass
# Start it in the folder with gemma-forge's .env. It changes no host.
- name: Scan each host, and bring the results into gemma-forge's record
  hosts: "{{ gemma_forge_hosts | default('all') }}"
  become: true
  gather_facts: false
  vars:
    ansible_pipelining: true
    gemma_forge_scans: "{{ playbook_dir }}/scans"
  tasks:
    - name: Make a private folder for the results
      ansible.builtin.file:
        path: "{{ gemma_forge_scans }}"
        state: directory
        mode: "0700"
      delegate_to: localhost
      become: false
      changed_when: false
      check_mode: false

    - name: Scan
      ansible.builtin.import_role:
        name: gemma_forge
        tasks_from: scan

    - name: Import the results # noqa: run-once[task]
      ansible.builtin.command:
        argv: ["{{ gemma_forge_command | default('gemma-forge') }}", import, --delete, "{{ gemma_forge_scans }}"]
        chdir: "{{ lookup('ansible.builtin.env', 'PWD') or '.' }}"
      delegate_to: localhost
      become: false
      run_once: true
      register: gemma_forge_imported
      changed_when: false
      when: gemma_forge_import | default(true) | bool

    - name: Tell what has got worse # noqa: run-once[task]
      ansible.builtin.debug:
        var: gemma_forge_imported.stdout_lines
      run_once: true
      when: gemma_forge_imported is not skipped
