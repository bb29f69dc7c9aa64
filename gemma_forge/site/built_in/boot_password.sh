#!/bin/bash
# The hash comes as a file beside this script, so that no record or report holds it.
set -euo pipefail
if [[ ! -s boot_password_hash ]]; then
    echo "error: only a run with the site file has the boot password" >&2
    exit 1
fi
{
    grep -sv '^GRUB2_PASSWORD=' /boot/grub2/user.cfg || true
    echo "GRUB2_PASSWORD=$(<boot_password_hash)"
} >user.cfg
install -m 600 user.cfg /boot/grub2/user.cfg
