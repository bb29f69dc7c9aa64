---
- name: Scan, and fetch the results
  block:
    - name: Copy the helper and the plan to the host
      ansible.builtin.import_tasks: bring.yml

    - name: Scan
      ansible.builtin.import_tasks: helper.yml
      vars:
        gemma_forge_verb: scan
        gemma_forge_step: 0

    - name: Fetch the results
      ansible.builtin.fetch:
        src: /var/lib/gemma-forge-rollout/scan.zip
        dest: "{{ gemma_forge_scans }}/{{ inventory_hostname | regex_replace('[^\\w.-]', '_') }}.zip"
        flat: true
      changed_when: false
      check_mode: false
  always:
    - name: Remove the helper and the plan
      ansible.builtin.import_tasks: clean.yml
