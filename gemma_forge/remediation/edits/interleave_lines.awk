# Adds those of $lines that the file lacks. It has a line if one of its own begins with those words.
# A missing line goes right below the one before it, or else right above the first that the file has.
# It fails where a new line would shift the target of one of PAM's jumps, such as [success=1].
function squeezed(text) { gsub(/[ \t\r]+/, " ", text); gsub(/^ | $/, "", text); return text }
function row_with(line,    n) {
    for (n = 1; n <= NR; n++) if (index(squeezed(rows[n]) " ", squeezed(line) " ") == 1) return n
    return 0
}
/^[ \t]*[^# \t]/ {
    if (to_skip) to_skip--
    if (match($0, /\[[^]]*=[0-9]+/)) {
        jump = substr($0, RSTART, RLENGTH); sub(/.*=/, "", jump)
        if (jump + 0 > to_skip) to_skip = jump + 0
    }
}
{ rows[NR] = $0; is_in_a_jump[NR] = to_skip > 0 }
END {
    count = split(ENVIRON["lines"], wanted, "\n")
    for (n = 1; n <= count && !first; n++) first = row_with(wanted[n])
    place = first ? first - 1 : NR
    for (n = 1; n <= count; n++) {
        if (found = row_with(wanted[n])) place = found
        else if (is_in_a_jump[place]) {
            print "A new line there would shift the target of a jump." > "/dev/stderr"
            exit 1
        } else below[place] = below[place] wanted[n] "\n"
    }
    printf "%s", below[0]
    for (n = 1; n <= NR; n++) printf "%s\n%s", rows[n], below[n]
}
