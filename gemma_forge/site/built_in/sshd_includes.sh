#!/bin/bash
# Puts back the two Include lines by which sshd follows the crypto policy. For sshd the first value
# counts, so each goes at the top of its file.
set -euo pipefail
vendors=/etc/ssh/sshd_config.d/50-redhat.conf
# include PATTERN FILE
include() {
    if ! grep -qixF "Include $1" <(sed -E 's/^\s+//; s/\s+/ /g; s/ $//' "$2"); then
        { echo "Include $1"; cat "$2"; } >new
        cat new >"$2"
    fi
}
[[ -e $vendors ]] || install -D -m 600 /dev/null $vendors
include /etc/crypto-policies/back-ends/opensshserver.config $vendors
include '/etc/ssh/sshd_config.d/*.conf' /etc/ssh/sshd_config
