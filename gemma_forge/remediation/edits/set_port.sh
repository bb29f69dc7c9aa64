#!/bin/bash
# Opens or closes a port in the default zone, whether firewalld runs or not.
: "${verb?}" "${port?}"
if systemctl is-active --quiet firewalld; then
    firewall-cmd "--$verb-port=$port"
    firewall-cmd --permanent "--$verb-port=$port"
else
    firewall-offline-cmd "--$verb-port=$port"
fi
