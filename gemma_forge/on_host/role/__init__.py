"""The Ansible role's entry points on the host. Begin with `rollout`."""
