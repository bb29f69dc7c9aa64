# Makes the file hold $lines in their order. A line that begins one of the file's own stays as it is
# there. A missing line goes right below the one before it, or else right above the first that stays.
function squeezed(text) { gsub(/[ \t\r]+/, " ", text); gsub(/^ | $/, "", text); return text }
function row_with(line, first,    n) {
    for (n = first; n <= NR; n++) if (index(squeezed(rows[n]) " ", squeezed(line) " ") == 1) return n
    return 0
}
{ rows[NR] = $0 }
END {
    count = split(ENVIRON["lines"], wanted, "\n")
    for (n = 1; n <= count; n++) {
        found = row_with(wanted[n], last + 1)
        if (!found && last) below[last] = below[last] wanted[n] "\n"
        else if (!found) leading = leading wanted[n] "\n"
        else if (!last) first = found
        if (found) last = found
    }
    for (n = 1; n <= NR; n++) printf "%s%s\n%s", (n == first ? leading : ""), rows[n], below[n]
    if (!first) printf "%s", leading
}
