# Puts $new in place of what matches $old, in the lines that are no comments. A line goes if nothing
# is left of it, or with $whole. $done matches a line that has been changed already.
function is_word(text) { return text ~ /^[A-Za-z0-9_]$/ }
function replaced(rest,    out, last, is_inside) {
    while (rest != "" && match(rest, ENVIRON["old"])) {
        last = RSTART + RLENGTH - 1
        is_inside = is_word(substr(rest, RSTART, 1)) && is_word(substr(" " rest, RSTART, 1)) ||
            is_word(substr(rest, last, 1)) && is_word(substr(rest, last + 1, 1))
        out = out substr(rest, 1, RSTART - 1) (is_inside ? substr(rest, RSTART, RLENGTH) : ENVIRON["new"])
        hit = hit || !is_inside
        rest = substr(rest, last + 1)
    }
    return out rest
}
/^[ \t]*[#;]/ && ENVIRON["old"] !~ /^[#;]/ { print; next }
ENVIRON["done"] != "" && $0 ~ ENVIRON["done"] { found = 1; if (ENVIRON["grows"]) { print; next } }
{ hit = 0; row = replaced($0); found = found || hit }
!hit || (!ENVIRON["whole"] && row ~ /[^ \t\r]/) { print row }
END { if (!found && ENVIRON["new"] != "") { print "No line holds that text." > "/dev/stderr"; exit 1 } }
