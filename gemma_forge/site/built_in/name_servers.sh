#!/bin/bash
# Makes the site's name servers the host's, unless they would not answer what the present ones do.
set -euo pipefail
: "${name_servers:?}" "${known_names?}"
export RES_OPTIONS='timeout:2 attempts:1'
read -ra new <<<"$name_servers"
mapfile -t old < <(awk '$1 == "nameserver" { print $2 }' /etc/resolv.conf)
{
    grep -v '^\s*nameserver\s' /etc/resolv.conf || true
    printf 'nameserver %s\n' "${new[@]}"
} >resolv.conf

# any_answers SERVER...: to a question for the root's name servers, even with a refusal.
any_answers() {
    local server
    for server; do
        # shellcheck disable=SC2016
        timeout 2 bash -c 'exec 3<>"/dev/udp/$1/53"
            printf "\1\1\1\0\0\1\0\0\0\0\0\0\0\0\2\0\1" >&3; head -c1 <&3' - "$server" 2>&- |
            grep -q . && return
    done
    return 1
}
refuse() { echo "error: $1, so the name servers stay as they are" >&2; exit 1; }

if any_answers "${old[@]}"; then
    any_answers "${new[@]}" || refuse "none of name_servers answers"
    repositories=$(sed -nE 's|^\w+\s*=\s*https?://([^/:$]+).*|\1|p' /etc/yum.repos.d/*.repo 2>&- || true)
    for name in $(printf '%s\n' "$(uname -n)" "$known_names" "$repositories" | xargs -n1 | sort -u); do
        getent -s dns hosts "$name" >/dev/null || continue
        # shellcheck disable=SC2016
        unshare --mount sh -c 'mount --bind resolv.conf /etc/resolv.conf && getent -s dns hosts "$1"' \
            - "$name" >/dev/null || refuse "name_servers do not know $name"
    done
fi

if [[ -d /etc/NetworkManager ]]; then # or it would write the old ones back
    searches=$(awk '$1 == "search" { $1 = ""; print }' /etc/resolv.conf | xargs | tr ' ' ,)
    options=$(awk '$1 == "options" { $1 = ""; print }' /etc/resolv.conf | xargs | tr ' ' ,)
    install -D -m 644 /dev/stdin /etc/NetworkManager/conf.d/90-site-dns.conf <<END
# Written by gemma-forge, from name_servers in the site file.
[global-dns]
searches=$searches
options=$options

[global-dns-domain-*]
servers=${name_servers// /,}
END
fi
cat resolv.conf >/etc/resolv.conf
! systemctl is-active --quiet NetworkManager || systemctl reload NetworkManager
