# Adds those of $lines that the file lacks. It has a line if one of its own begins with those words.
# A missing line goes right below the one before it, or else right above the first that the file has.
function row_with(line,    n) {
    for (n = 1; n <= NR; n++) if (index(squeezed(rows[n]) " ", squeezed(line) " ") == 1) return n
    return 0
}
{ rows[NR] = $0 }
END {
    count = split(ENVIRON["lines"], wanted, "\n")
    for (n = 1; n <= count && !first; n++) first = row_with(wanted[n])
    place = first ? first - 1 : NR
    for (n = 1; n <= count; n++) {
        if (found = row_with(wanted[n])) place = found
        else {
            refuse_within_a_jump(place)
            below[place] = below[place] wanted[n] "\n"
        }
    }
    printf "%s", below[0]
    for (n = 1; n <= NR; n++) printf "%s\n%s", rows[n], below[n]
}
