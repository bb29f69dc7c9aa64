#!/bin/bash
# The content passes over a root without a password. DISA's check wants the limits there too.
set -euo pipefail
: "${limit:?}"

hash=$(getent shadow root | cut -d: -f2)
if [[ $limit == --mindays* ]]; then
    chage "$limit" root
elif [[ $hash =~ ^[*!]+(locked)?$ ]]; then
    # PAM would stop root's jobs once a password that does not exist has "expired". It takes a
    # later date as no age, and passwd sets the date anew with the first real password.
    chage "$limit" --lastday 2099-01-01 root
else
    echo "root has a password, which cannot be limited here: its jobs would stop when it expires" >&2
    exit 1
fi
