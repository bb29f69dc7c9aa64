#!/bin/bash
# Sets TMOUT so that the profile can be read twice. The vendor's line fails the second time, because
# the variable is read-only by then, and that ends a script that runs with `set -e`.
set -euo pipefail
: "${var_accounts_tmout?}"
guard='if (unset TMOUT) 2>/dev/null; then # it cannot be set again once it is read-only'
assigns='^[^#]*\<TMOUT='
declares='((export|readonly|typeset|declare)[ \t]+(-[a-z]+[ \t]+)*)'
only_assigns="^[ \t]*$declares?TMOUT=[\"']?[0-9]+[\"']?([ \t]*;[ \t]*${declares}TMOUT)*[ \t;]*(#.*)?\$"

mapfile -t files < <(grep -lsE "$assigns" /etc/profile /etc/profile.d/*.sh)
if ((${#files[@]} == 0)); then
    files=(/etc/profile.d/tmout.sh)
    [[ -e ${files[0]} ]] || install -m 644 /dev/null "${files[0]}"
    [[ -z $(tail -c1 "${files[0]}") ]] || echo >>"${files[0]}"
    echo "TMOUT=$var_accounts_tmout" >>"${files[0]}"
fi

# A line that does more than set TMOUT is the site's to edit.
mixed=$(awk -v only="$only_assigns" '/^([^#]*[^#A-Za-z0-9_])?TMOUT=/ && $0 !~ only {
    print FILENAME ":" FNR }' "${files[@]}")
if [[ $mixed ]]; then
    echo "Nothing was changed. Give TMOUT a line of its own, with a number: ${mixed//$'\n'/, }" >&2
    exit 1
fi

for file in "${files[@]}"; do
    text=$(awk -v only="$only_assigns" -v guard="$guard" -v line="typeset -xr TMOUT=$var_accounts_tmout" '
        $0 !~ only { print }
        $0 ~ only { print (previous == guard ? line : guard "\n" line "\nfi") }
        { previous = $0 }' "$file")
    printf '%s\n' "$text" >"$file"
done
