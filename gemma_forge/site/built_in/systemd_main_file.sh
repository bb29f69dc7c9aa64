#!/bin/bash
# DISA's check reads the main file alone, and the vendor's fix writes a drop-in.
set -euo pipefail
: "${file:?}" "${section:?}" "${key:?}" "${value:?}"

[[ -e $file ]] || install -m 644 /dev/null "$file"
grep -qx "\[$section\]" "$file" || printf '\n[%s]\n' "$section" >>"$file"
sed -i --follow-symlinks -E "/^\s*$key\s*=/d; 0,/^\[$section\]$/s//&\n$key=$value/" "$file"
