#!/bin/bash
# Renames GRUB's superuser in the menu and in its source. The password stays.
set -euo pipefail
: "${boot_user:?}"
if getent passwd "$boot_user" >/dev/null; then
    echo "error: $boot_user is an account of this host; choose another boot_user" >&2
    exit 1
fi
# grub2-mkconfig would also drop what somebody has added to grub.cfg by hand.
sed -i --follow-symlinks -E -e "s/^(\s*set superusers=)\"?\w+\"?\s*\$/\1\"$boot_user\"/" \
    -e "s/^(\s*password_pbkdf2\s+)\w+(\s+\S*GRUB2_PASSWORD)/\1$boot_user\2/" \
    /etc/grub.d/01_users /boot/grub2/grub.cfg
if grep -E '^\s*password(_pbkdf2)?\s' /boot/grub2/grub.cfg | grep -qvw "$boot_user"; then
    echo "error: grub.cfg has a password of another user, who would be locked out" >&2
    exit 1
fi
