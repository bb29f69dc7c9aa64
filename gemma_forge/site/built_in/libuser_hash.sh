#!/bin/bash
# The content skips this without libuser. DISA wants it set for the day that it is installed.
set -euo pipefail
file=/etc/libuser.conf

[[ -e $file ]] || install -m 644 /dev/null $file
grep -qx '\[defaults\]' $file || printf '\n[defaults]\n' >>$file
sed -i --follow-symlinks -E '/^\s*crypt_style\s*=/d; 0,/^\[defaults\]$/s//&\ncrypt_style = sha512/' $file
