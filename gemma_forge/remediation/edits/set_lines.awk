# Gives the option that matches $key its $value, wherever it is set. Adds those of $lines that are
# still missing. With no $lines, the new option is written as the file's first one is.
function with_value(row, start,    rest, quote, end) {
    rest = substr(row, start); quote = substr(rest, 1, 1)
    if (quote ~ /["']/ && ENVIRON["value"] !~ /^["']/ && (end = index(substr(rest, 2), quote)))
        return substr(row, 1, start) ENVIRON["value"] substr(rest, end + 1)
    if (ENVIRON["inline"]) sub(/^("[^"]*"|[^ \t\r,;)]*)/, "", rest)
    else rest = match(rest, /[ \t]+#|\r$/) ? substr(rest, RSTART) : ""
    return substr(row, 1, start - 1) ENVIRON["value"] rest
}
BEGIN { key = ENVIRON["key"]; section = ENVIRON["section"]; inside = section == "" }
{ rows[NR] = $0; low = tolower($0) }
section != "" && /^[ \t]*\[/ { inside = squeezed($0) == "[" section "]" }
section != "" && inside && NF { after = NR }
!inside || /^[ \t]*[#;]/ { next }
!stop && ENVIRON["before"] != "" && low ~ ENVIRON["before"] { stop = NR }
!gap && match($0, /^[A-Za-z_][A-Za-z0-9_.-]*/) { gap = substr($0, RLENGTH + 1) }
key != "" && (match(low, "^[ \t]*-?" key "([ \t]*=[ \t]*|[ \t]+)") ||
        ENVIRON["inline"] && match(low, "[ \t,(]" key "[ \t]*=[ \t]*|[;&][ \t]*" key "[ \t]+")) {
    rows[NR] = with_value($0, RSTART + RLENGTH)
    found = found || !stop || ENVIRON["inline"]
}
!stop { present[squeezed(rows[NR])] = 1 }
END {
    gap = match(gap, /^[ \t]*=[ \t]*/) ? substr(gap, 1, RLENGTH) : " "
    count = split(ENVIRON["lines"], wanted, "\n")
    if (!count) wanted[count = 1] = ENVIRON["name"] gap ENVIRON["value"]
    for (n = 1; n <= count && !found; n++)
        if (!(squeezed(wanted[n]) in present)) added = added wanted[n] "\n"
    if (added != "" && section != "" && !after) added = "[" section "]\n" added
    place = stop ? stop : after ? after + 1 : NR + 1
    if (added != "") refuse_within_a_jump(place - 1)
    for (n = 1; n <= NR + 1; n++) printf "%s%s", (n == place ? added : ""), (n <= NR ? rows[n] "\n" : "")
}
