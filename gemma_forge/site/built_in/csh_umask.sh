#!/bin/bash
# The content skips this without tcsh. DISA wants it set for the day that it is installed.
set -euo pipefail
file=/etc/csh.cshrc

[[ -e $file ]] || install -m 644 /dev/null $file
sed -i --follow-symlinks -E 's/^(\s*umask\s+)[0-7]+\s*$/\1077/' $file
[[ -z $(tail -c1 $file) ]] || echo >>$file
grep -qE '^\s*umask\s+077$' $file || echo 'umask 077' >>$file
