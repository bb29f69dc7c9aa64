# What the programs that add lines share. It is put in front of each.
function squeezed(text) { gsub(/[ \t\r]+/, " ", text); gsub(/^ | $/, "", text); return text }
# Notes for each line whether one of PAM's jumps, such as [success=1], leaps over the next.
/^[ \t]*[^# \t]/ {
    if (to_skip) to_skip--
    if (match($0, /\[[^]]*=[0-9]+/)) {
        jump = substr($0, RSTART, RLENGTH); sub(/.*=/, "", jump)
        if (jump + 0 > to_skip) to_skip = jump + 0
    }
}
{ is_in_a_jump[NR] = ENVIRON["has_jumps"] && to_skip > 0 }
function refuse_within_a_jump(row_above) {
    if (!is_in_a_jump[row_above]) return
    print "A new line there would shift the target of a jump." > "/dev/stderr"
    exit 1
}
