#!/bin/bash
# Gives an SELinux role to a group that may already run everything. It grants no new right.
set -euo pipefail
: "${sysadm_group:?}"
if ! cvtsudoers -e -f sudoers /etc/sudoers | grep -qE "^%$sysadm_group ALL = \(ALL( : ALL)?\) .*ALL\$"; then
    echo "error: sudoers does not let %$sysadm_group run everything; correct sysadm_group" >&2
    exit 1
fi
echo "%$sysadm_group ALL=(ALL) TYPE=sysadm_t ROLE=sysadm_r ALL" >line
visudo -cqf line
install -m 440 line /etc/sudoers.d/10-site-sysadm
