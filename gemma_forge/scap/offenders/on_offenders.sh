#!/bin/bash
# Runs the chmod, chown or chgrp in its arguments, on those of the paths that are offenders.
command=("$1")
shift
while [[ $1 == -* ]]; do command+=("$1"); shift; done
command+=("$1") # the mode, owner or group
shift
status=0
for path; do
    if [[ ! -L $path ]]; then
        name=$(realpath -- "$path") flags=()
    elif [[ ${command[0]} != chmod ]]; then
        # A link is never followed, since the check has not looked at its target.
        name=$(realpath -- "$(dirname -- "$path")")/${path##*/} flags=(--no-dereference)
    else
        continue
    fi
    if grep -aqxF -- "${name//[[:cntrl:]]/}" "${0%/*}/offenders"; then
        "${command[0]}" "${flags[@]}" "${command[@]:1}" "$path" || status=$?
    fi
done
exit $status
