---
# Set these in the inventory or with --extra-vars.

# Try the fixes on a twin of each host first. That needs systemd-container on the host.
# Without a rehearsal, at least one of the next three is required.
gemma_forge_rehearsal: true

# Fetched from the machine that runs Ansible, so each host needs its own. It must answer 2xx.
gemma_forge_health_url: ""
# Run by bash as root on the host. It must exit with 0.
gemma_forge_health_command: ""
# The app's systemd services.
gemma_forge_app_units: []

# Paths whose content is never copied or restored.
gemma_forge_app_data: []
# Reboot where the exported run did. A host that then fails loses the changes since its last boot.
gemma_forge_allow_reboot: false
# The boot guard's deadline. Raise it for hosts that take longer to offer SSH.
gemma_forge_boot_seconds: 300
# How long an open change may go without a verdict before the host restores itself.
gemma_forge_watchdog_seconds: 120
# The time limit for one fix.
gemma_forge_fix_seconds: 600
# The datastream on the host. Empty: where the exported run found it.
gemma_forge_content: ""
