#!/bin/bash
# Opens the site's ports and SSH's, as one firewalld service, and only then starts the firewall.
set -euo pipefail
: "${open_ports?}"
name=site-ports
ssh_ports=$(sshd -T | awk '$1 == "port" { print $2 "/tcp" }')
ports=$(echo "$open_ports $ssh_ports" | xargs -n1 | sort -u)

# Succeeds if a port, such as 21/tcp, is one of ours or lies in one of our ranges.
is_open() {
    local port range
    for port in $ports; do
        range=${port%/*}
        [[ ${port#*/} == "${1#*/}" && ${1%/*} -ge ${range%-*} && ${1%/*} -le ${range#*-} ]] && return
    done
    return 1
}

# Prints the connection-tracking helpers that firewalld's own services use on our ports. FTP, TFTP
# and SIP agree on a second connection within the first, and only a helper lets that one in.
helpers() {
    local used helper port
    used=$(grep -hsoP '<helper name="\K[^"]+' /usr/lib/firewalld/services/*.xml | sort -u) || true
    for helper in $used; do
        while read -r port; do
            is_open "$port" || continue
            # With a helper that the kernel lacks, firewalld would load none of its rules.
            if nft --check "table inet t { ct helper h { type \"$helper\" protocol ${port#*/}; }; }" &>/dev/null; then
                echo "$helper"
            else
                echo "The kernel has no $helper helper. Add its data ports to open_ports." >&2
            fi
        done < <(sed -nE 's|.*<port protocol="(\w+)" port="([0-9]+)".*|\2/\1|p' \
            "/usr/lib/firewalld/helpers/$helper.xml")
    done | sort -u
}

write_service() {
    {
        echo '<?xml version="1.0" encoding="utf-8"?>'
        echo '<service><short>open_ports of the gemma-forge site file</short>'
        for port in $ports; do
            echo "  <port port=\"${port%/*}\" protocol=\"${port#*/}\"/>"
        done
        for helper in $(helpers); do
            echo "  <helper name=\"$helper\"/>"
        done
        echo '</service>'
    } | install -D -m 644 /dev/stdin /etc/firewalld/services/$name.xml
}

write_service
if ! rpm --quiet -q firewalld; then
    # Installing it may start it, so its default zone comes first.
    [[ -e /etc/firewalld/zones/public.xml ]] ||
        install -D -m 644 /dev/stdin /etc/firewalld/zones/public.xml <<END
<?xml version="1.0" encoding="utf-8"?>
<zone>
  <short>Public</short>
  <service name="ssh"/>
  <service name="dhcpv6-client"/>
  <service name="$name"/>
  <forward/>
</zone>
END
    dnf install -y firewalld
    write_service # again, now that its helpers are known
fi

if systemctl is-active --quiet firewalld; then
    firewall-cmd --reload
    permanent=(firewall-cmd --permanent)
    default=$(firewall-cmd --get-default-zone)
else
    permanent=(firewall-offline-cmd)
    default=$(firewall-offline-cmd --get-default-zone)
fi
others=$(sed -nE 's/^(zone|ZONE)="?([^"]+)"?$/\2/p' \
    /etc/NetworkManager/system-connections/* /etc/sysconfig/network-scripts/ifcfg-* 2>&- || true)
for zone in $(echo "$default $others" | xargs -n1 | sort -u); do
    "${permanent[@]}" --zone="$zone" --query-service=$name >/dev/null ||
        "${permanent[@]}" --zone="$zone" --add-service=$name
done
systemctl unmask firewalld.service
systemctl enable --now firewalld.service
firewall-cmd --reload
