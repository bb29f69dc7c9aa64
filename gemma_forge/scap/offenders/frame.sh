#!/bin/bash
# The vendor's fix, kept to the paths or accounts that the rule's check fails on this host.
vendor_fix() {
@VENDOR_FIX@
}

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
cat >"$scratch/on_offenders" <<'END_OF_PART'
@ON_OFFENDERS@
END_OF_PART
cat >"$scratch/check.xml" <<'END_OF_PART'
@CHECK@
END_OF_PART
list_offenders=$(
    cat <<'END_OF_PART'
@LIST_OFFENDERS@
END_OF_PART
)
if ! oscap oval eval --skip-validation --results "$scratch/results.xml" "$scratch/check.xml" >/dev/null ||
    ! python3 -IS -c "$list_offenders" <"$scratch/results.xml" >"$scratch/offenders"; then
    echo "The scanner could not list the rule's offenders, so nothing was changed." >&2
    exit 1
fi
vendor_fix
