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
augenrules
