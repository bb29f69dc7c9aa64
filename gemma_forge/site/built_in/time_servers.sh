#!/bin/bash
# Makes the site's servers chrony's only sources. One that is listed already keeps its options.
set -euo pipefail
: "${time_servers:?}" "${maxpoll:?}"
main=/etc/chrony.conf
mark='# From time_servers in the site file:'
rpm --quiet -q chrony || dnf install -y chrony

# The lines that an earlier run wrote go. The host's own become comments.
sed -i --follow-symlinks "/^$mark\$/,+1d" $main
for file in $main /etc/chrony.d/*.conf; do
    [[ -f $file ]] || continue
    text=$(awk -v wanted=" $time_servers " '
        $1 ~ /^(server|pool|peer)$/ {
            if (index(wanted, " " tolower($2) " ")) sub(/pool/, $1 == "pool" ? "server" : "&")
            else $0 = "#" $0
        }
        { print }' "$file")
    printf '%s\n' "$text" >"$file"
done
for server in $time_servers; do
    grep -qisE "^\s*server\s+${server//./\\.}(\s|\$)" $main /etc/chrony.d/*.conf ||
        printf '%s\nserver %s iburst maxpoll %s\n' "$mark" "$server" "$maxpoll" >>$main
done
systemctl try-restart chronyd.service
