#!/bin/bash
# update-crypto-policies writes OpenSSH's files anew, so the list goes into the policy. A setting for
# the client or the server alone lets each have its own order.
set -euo pipefail
: "${setting:?}" "${approved:?}"
module=/etc/crypto-policies/policies/modules/STIG.pmod
if [[ $(update-crypto-policies --show) != *:STIG || ! -f $module ]]; then
    echo "error: the crypto policy has no STIG module; close fips_custom_stig_sub_policy first" >&2
    exit 1
fi
names=$(tr ',a-z' '\nA-Z' <<<"$approved" | sed -E 's/(-ETM)?@.*//; s/^AES([0-9])/AES-\1/' | awk '!seen[$0]++' | xargs)
sed -i "/^$setting\s*=/d" $module
echo "$setting = $names" >>$module
update-crypto-policies
