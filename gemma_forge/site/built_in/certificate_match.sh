#!/bin/bash
# Without a maprule, SSSD looks for the whole certificate in the account's entry, as DISA asks.
set -euo pipefail
: "${certificate_match:?}"
file=/etc/sssd/sssd.conf
domains=$(sed -nE 's|^\s*\[domain/([^]/]+)\]\s*$|\1|p' $file)
if [[ ! $domains ]]; then
    echo "error: $file has no domain; join the host to its directory first" >&2
    exit 1
fi
awk '/^[ \t]*\[/ { is_ours = /^\[certmap\/.*\/site\]$/ } !is_ours' $file >new
while read -r domain; do
    printf '[certmap/%s/site]\nmatchrule = %s\n' "$domain" "$certificate_match" >>new
done <<<"$domains"
cat new >$file
if systemctl is-active --quiet sssd; then systemctl restart sssd; fi
