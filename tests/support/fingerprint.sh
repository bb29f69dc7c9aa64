#!/bin/bash
# The lab's state, one fact a line, read with none of the product's code.
trees=(/etc /usr /opt /root /home /boot /srv /var/spool/cron)
ours=(-not -name 'gemma-forge-watchdog*' -not -name '*.pyc' -not -name __pycache__)
find "${trees[@]}" "${ours[@]}" \( -type d -printf '%p %m %U:%G\n' -o -printf '%p %y %m %U:%G %n %s %l\n' \)
find /etc /usr/sbin /usr/local /opt/mission /root /home /boot "${ours[@]}" -type f -exec sha256sum {} +
getfacl -Rsp /etc /opt/mission /home | paste -s
find / /tmp /var/lib/postgresql/*/main /var/lib/postgresql/*/main/base -maxdepth 0 -printf '%p %m %U:%G\n'
rpm -qa
systemctl list-units --type=service,socket,timer --state=active,failed --plain --no-legend |
    awk '$4 != "exited" && $1 !~ /^(user|gemma-forge|NetworkManager-dispatcher|systemd-hostnamed|polkit)/ { print $1, $3 }'
sysctl -a -r '^net.ipv4.(conf.all|ip_forward)|^user.max_user'
findmnt -rn -o TARGET,VFS-OPTIONS | grep -Ev '^/(run|proc|sys)/'
nft --stateless list ruleset
ip -4 -br address | sed 's/@[^ ]*//' | tr -s ' '
ip -4 route
ls /run/nologin /run/systemd/shutdown/scheduled 2>/dev/null
pgrep -a sleep
true
