---
- name: Fetch the app's URL from outside
  ansible.builtin.uri:
    url: "{{ gemma_forge_health_url }}"
    status_code: [200, 201, 202, 203, 204, 205, 206]
    follow_redirects: none
    use_proxy: false
    timeout: 10
  delegate_to: localhost
  become: false
  check_mode: false
  register: gemma_forge_fetched
  until: gemma_forge_fetched is succeeded
  retries: "{{ gemma_forge_tries | default(2) }}"
  delay: 2
  when: gemma_forge_health_url != ""
