#!/bin/bash
# Passes a file through $program, and writes the result only if $check accepts it.
: "${path?}" "${program?}" "${check?}" "${mode?}"
source=$path
# An upgrade would undo an edit of a package's drop-in. A file of its name in /etc hides it.
[[ ! $path =~ ^(/usr(/local)?/lib|/lib|/run)/(.*\.d/[^/]+\.conf)$ ]] || path=/etc/${BASH_REMATCH[3]}
[[ ! -e $path ]] || source=$path
[[ ! -d $source ]] || { echo "$source is a folder. Name a file in it." >&2; exit 1; }
real=$(realpath --canonicalize-missing -- "$source")
# The tools refuse the accounts' files by name, but cannot see the host's links.
if [[ $real =~ ^/etc/(passwd|group)$|/g?shadow$ ]]; then
    echo "$source leads to $real, which is not edited by hand." >&2
    exit 1
fi
[[ -e $source ]] || source=/dev/null
new_text=$(mktemp)
trap 'rm -f "$new_text"' EXIT
LC_ALL=C awk "$program" "$source" > "$new_text"
if ! cmp -s "$source" "$new_text"; then
    # A file that fails its check already is not held against the edit.
    if [[ $check ]] && ! fault=$($check "$new_text" 2>&1) && $check "$source" &> /dev/null; then
        echo "Invalid syntax: ${fault//$new_text/$path}" >&2
        exit 1
    fi
    [[ -e $path ]] || (umask 022; install -D -m "$mode" /dev/null "$path")
    cat "$new_text" > "$path"
fi
