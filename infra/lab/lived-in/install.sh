#!/bin/bash
# Makes the running guest lived-in. lab.sh runs it there, with oncall's public key and password on
# standard input. The result is the same after each reset, so that tests can compare them.
set -euo pipefail
[[ $0 == /opt/lived-in/install.sh ]] || { echo "only lab.sh runs this" >&2; exit 1; }
umask 022
read -r key
read -r password

# account NAME USERADD_OPTIONS...
account() { id "$1" &>/dev/null || useradd "${@:2}" "$1"; }
# put OWNER MODE PATH: write stdin to a new file.
put() { install -o "$1" -g "$1" -m "$2" /dev/stdin "$3"; }

# Their homes and dot files are as careless as the STIG expects: several fixes change them.
for name in analyst developer; do
    account $name --create-home --shell /bin/bash
    chmod 755 /home/$name
    install -d -o $name -g $name /home/$name/work
    install -d -o $name -g $name -m 700 /home/$name/.ssh
    printf '# Shell settings\numask 002\nexport EDITOR=vi\n' | put $name 644 /home/$name/.bashrc
    echo 'set number' | put $name 664 /home/$name/.vimrc
done

account oncall --create-home --shell /bin/bash --groups wheel \
    --password "$(openssl passwd -6 -salt oncall -stdin <<<"$password")"
install -d -o oncall -g oncall -m 700 /home/oncall/.ssh
put oncall 600 /home/oncall/.ssh/authorized_keys <<<"$key"

account status --system --shell /sbin/nologin --no-create-home --home-dir /srv/status
install -d -o status -g status /srv/status
mkdir -p /srv/{orders,reports} /opt/{gateway,storefront} /usr/local/share/storefront \
    /root/runbook /var/log/lived-in

put root 644 /etc/logrotate.d/gateway <<'END'
/opt/gateway/access.log {
    rotate 9
    create 644 root root
    missingok
    notifempty
}
END

python3 -B /opt/lived-in/main.py enrol
cd /etc/systemd/system
systemctl enable --quiet --now lived-in-*.service
touch /var/log/lived-in/installed
