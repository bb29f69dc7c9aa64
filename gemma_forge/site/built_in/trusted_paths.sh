#!/bin/bash
# Trusts the files that are there now, and only then starts fapolicyd.
set -euo pipefail
: "${trusted_paths:?}"
read -ra paths <<<"$trusted_paths"
rpm --quiet -q fapolicyd || dnf install -y fapolicyd

rm -f /etc/fapolicyd/trust.d/site
for path in "${paths[@]}"; do
    real=$(realpath --canonicalize-existing -- "$path") # by which fapolicyd knows a file
    # The site file's reader refuses these folders by name, but cannot see the host's links.
    if [[ $real =~ ^/(home|tmp|var|var/tmp|dev|dev/shm)?$ ]]; then
        echo "$path in trusted_paths leads to $real, where every account can put a program." >&2
        exit 1
    fi
    # It fails where another trust file lists them all. The probes show whether they are trusted.
    fapolicyd-cli --file add "$real" --trust-file site || true
done
[[ ! -e /etc/fapolicyd/trust.d/site ]] || chmod 644 /etc/fapolicyd/trust.d/site
systemctl unmask fapolicyd.service
systemctl enable fapolicyd.service
systemctl restart fapolicyd.service
