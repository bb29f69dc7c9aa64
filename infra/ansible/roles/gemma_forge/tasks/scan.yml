---
- name: Scan, and fetch the results
  block:
    - name: Bring the helper and the plan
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
    - name: Take the helper and the plan away
      ansible.builtin.import_tasks: clean.yml
