#!/bin/bash
# The vendor has no fix, because containers need user namespaces. Where the host has evidence of
# their use, this one is not run.
set -euo pipefail
echo 'user.max_user_namespaces = 0' | install -m 644 /dev/stdin /etc/sysctl.d/user_max_user_namespaces.conf
sysctl --write user.max_user_namespaces=0
