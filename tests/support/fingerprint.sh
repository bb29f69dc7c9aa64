#!/bin/bash
# The lab's state, one fact a line, read with none of the product's code.
trees=(/etc /usr /opt /root /home /boot /srv /var/spool/cron)
ours=(-not -name 'gemma-forge-watchdog*' -not -name '*.pyc' -not -name __pycache__)
# The lived-in lab's workers keep changing what is in these folders; `lab.sh check` judges that.
users='/home/(analyst|developer)'
folders="/srv/(orders|status|reports)|/opt/(gateway|storefront)|/usr/local/share/storefront"
busy=(-regex "$folders|/root/runbook|$users/(work|\.ssh)")
growing=(-regex "$users/\.bashrc") # by its user's aliases
options=(-ignore_readdir_race -regextype posix-extended)
find "${trees[@]}" "${options[@]}" "${ours[@]}" \( \
    -type d -printf '%p %m %U:%G\n' \( "${busy[@]}" -prune -o -true \) \
    -o "${growing[@]}" -printf '%p %y %m %U:%G %n %l\n' \
    -o -printf '%p %y %m %U:%G %n %s %l\n' \)
find /etc /usr/sbin /usr/local /opt/mission /root /home /boot "${options[@]}" "${busy[@]}" -prune \
    -o "${growing[@]}" -exec grep -Hv '^alias job[0-9]*=' {} + \
    -o "${ours[@]}" -type f -exec sha256sum {} +
find /etc /opt/mission /home "${options[@]}" -not -type l -exec getfacl -sp {} + "${busy[@]}" -prune | paste -s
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
