#!/bin/bash
# The vendor has no fix, because containers need user namespaces. This one looks for them first.
set -euo pipefail
users=$(lsns --type user --noheadings --output NS,USER | awk -v own="$(stat -Lc %i /proc/self/ns/user)" '$1 != own { print $2 }')
engines=$(command -v podman docker flatpak apptainer || true)
if [[ $users$engines ]]; then
    echo "error: user namespaces are in use here, by: $(echo "$users $engines" | xargs)" >&2
    exit 1
fi
echo 'user.max_user_namespaces = 0' | install -m 644 /dev/stdin /etc/sysctl.d/user_max_user_namespaces.conf
sysctl --write user.max_user_namespaces=0
