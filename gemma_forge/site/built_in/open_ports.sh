#!/bin/bash
# Opens the site's ports and SSH's, as one firewalld service, and only then starts the firewall.
set -euo pipefail
: "${open_ports?}"
name=site-ports
ssh_ports=$(sshd -T | awk '$1 == "port" { print $2 "/tcp" }')
{
    echo '<?xml version="1.0" encoding="utf-8"?>'
    echo '<service><short>open_ports of the gemma-forge site file</short>'
    for port in $(echo "$open_ports $ssh_ports" | xargs -n1 | sort -u); do
        echo "  <port port=\"${port%/*}\" protocol=\"${port#*/}\"/>"
    done
    echo '</service>'
} | install -D -m 644 /dev/stdin /etc/firewalld/services/$name.xml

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
