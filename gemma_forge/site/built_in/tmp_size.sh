#!/bin/bash
# Mounting it now would hide the sockets and files that programs are using, so the next boot does.
set -euo pipefail
: "${tmp_size:?}"
mark='# tmp_size of the gemma-forge site file'
if grep -qxF "$mark" /etc/fstab; then
    sed -i --follow-symlinks -E "\|^tmpfs\s+/tmp\s|s/size=[^,[:space:]]*/size=$tmp_size/" /etc/fstab
elif findmnt --fstab /tmp >/dev/null; then
    echo "error: /etc/fstab has a line for /tmp already; find out why it is not mounted" >&2
    exit 1
else
    [[ -z $(tail -c1 /etc/fstab) ]] || echo >>/etc/fstab
    printf '%s\n' "$mark" "tmpfs /tmp tmpfs size=$tmp_size,mode=1777,nodev,nosuid 0 0" >>/etc/fstab
fi
[[ $(systemctl is-enabled tmp.mount 2>&1) != masked ]] || systemctl unmask tmp.mount
