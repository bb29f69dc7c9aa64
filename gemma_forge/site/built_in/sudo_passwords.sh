#!/bin/bash
# Make sudo ask for the password. The vendor's fix takes the whole right away instead.
set -euo pipefail

for file in /etc/sudoers /etc/sudoers.d/*; do
    [[ -f $file ]] || continue
    grep -oP '^%?[\w.-]+(?=\s[^#]*\bNOPASSWD\s*:)' "$file" | sort -u | while read -r who; do
        sed -i -E "/^$who\\s/s/\\bNOPASSWD\\s*:\\s*//g" "$file"
    done || true
done
visudo -cq
