#!/bin/bash
# DISA's check wants these lines in just this spelling, and reads the merged file. Nothing is loaded
# here, since the rules may end by locking themselves.
set -euo pipefail
: "${file:?}" "${lines:?}"

[[ -e $file ]] || install -m 600 /dev/null "$file"
[[ -z $(tail -c1 "$file") ]] || echo >>"$file"
while read -r line; do
    grep -qsxF -e "$line" /etc/audit/rules.d/*.rules || echo "$line" >>"$file"
done <<<"$lines"
mode=$(stat -c %a /etc/audit/audit.rules 2>/dev/null || echo 600)
augenrules # some releases of it let the group read the merged file
chmod "$mode" /etc/audit/audit.rules
