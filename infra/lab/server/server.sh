#!/bin/bash
# A server with real services and jobs. lab.sh copies this file into the guest and runs it there.
#   server.sh set-up   installs and starts them
#   server.sh check    prints a line for each workload, and fails if one is broken
# shellcheck disable=SC2016 # the quoted scripts are expanded when they run
set -euo pipefail
[[ $0 == /opt/lab/server.sh ]] || { echo "only lab.sh runs this, in the guest" >&2; exit 2; }

set_up() {
    umask 022
    dnf install -y httpd php php-mysqlnd mariadb-server redis haproxy vsftpd

    # A portal. HAProxy passes requests to Apache and PHP, which ask MariaDB and Redis.
    # The code is in its account's home.
    useradd -m -d /srv/portal -s /bin/bash portal
    chmod 755 /srv/portal
    install -d -o portal -g portal /srv/portal/www
    cat >/srv/portal/www/index.php <<'END'
<?php $m=new mysqli("localhost","portal","pw","portal"); $n=$m->query("select 1")->fetch_row()[0];
$r=fsockopen("127.0.0.1",6379); fwrite($r,"PING\r\n"); echo "portal db=$n redis=".trim(fgets($r))."\n";
END
    echo 'Listen 127.0.0.1:8081' >/etc/apache2/ports.conf
    cat >/etc/apache2/sites-available/000-default.conf <<'END'
<VirtualHost *:8081>
DocumentRoot /srv/portal/www
Alias /reports /srv/share
<Directory /srv>
Require all granted
</Directory>
</VirtualHost>
END
    printf 'frontend portal\n  bind :8443\n  default_backend php\nbackend php\n  server a 127.0.0.1:8081\n' >>/etc/haproxy/haproxy.cfg

    # An FTP drop with a passive range.
    printf '%s\n' pasv_min_port=40000 pasv_max_port=40010 write_enable=YES seccomp_sandbox=NO isolate=NO isolate_network=NO >>/etc/vsftpd.conf
    useradd -m -s /bin/bash ftpdrop
    (umask 077; openssl rand -hex 16 >/root/ftp-password)
    echo "ftpdrop:$(</root/ftp-password)" | chpasswd

    # A backup account with a key and no password, which runs rsync through sudo.
    useradd -m -s /bin/bash bkup
    ssh-keygen -q -t ecdsa -N '' -f /root/backup-key
    install -d -m 700 -o bkup -g bkup /home/bkup/.ssh
    install -m 600 -o bkup -g bkup /root/backup-key.pub /home/bkup/.ssh/authorized_keys
    install -m 440 /dev/stdin /etc/sudoers.d/bkup <<<'bkup ALL=(root) NOPASSWD: /usr/bin/rsync'

    # A nightly dump.
    install -d -o postgres /var/backups/pg
    printf '#!/bin/sh\nsu - postgres -c "pg_dumpall > /var/backups/pg/all.sql"\n' | install /dev/stdin /usr/local/sbin/pg-nightly
    echo '10 2 * * * root /usr/local/sbin/pg-nightly' >/etc/cron.d/pg-nightly

    # A deployment that unpacks to /tmp and runs from there.
    mkdir -p /opt/release/src
    printf '#!/bin/sh\necho deployed\n' | install /dev/stdin /opt/release/src/install.sh
    tar -C /opt/release/src -czf /opt/release/release.tgz .
    printf '#!/bin/sh -e\nd=$(mktemp -d /tmp/release.XXXX); cd $d; tar xzf /opt/release/release.tgz; ./install.sh; rm -r $d\n' | install /dev/stdin /usr/local/bin/deploy
    printf '[Service]\nType=oneshot\nUser=portal\nExecStart=/usr/local/bin/deploy\n' >/etc/systemd/system/deploy.service
    printf '[Timer]\nOnCalendar=Sun 03:00\n[Install]\nWantedBy=timers.target\n' >/etc/systemd/system/deploy.timer

    # A folder that a job fills for its group, and that Apache serves.
    groupadd share
    useradd -m -s /bin/bash -G share etl
    usermod -aG share www-data
    install -d -m 2775 -g share /srv/share
    install -m 644 -o etl -g etl /dev/stdin /home/etl/.bash_profile <<<'umask 002'
    printf '#!/bin/bash -l\nrm -f /srv/share/daily.csv; date > /srv/share/daily.csv\n' | install /dev/stdin /usr/local/bin/etl-export
    echo '0 * * * * /usr/local/bin/etl-export' | crontab -u etl -

    systemctl daemon-reload
    systemctl enable -q --now deploy.timer mariadb redis-server apache2 haproxy vsftpd
    mariadb -e "create database portal; create user portal@localhost identified by 'pw'; grant all on portal.* to portal@localhost"
}

check() {
    local status=0
    # try WORKLOAD SCRIPT
    try() {
        if timeout 60 bash -ec "$2" </dev/null &>/dev/null; then
            echo "ok      $1"
        else
            echo "BROKEN  $1"
            status=1
        fi
    }
    try portal 'curl -fsS -m 9 http://127.0.0.1:8443/index.php | grep "db=1 redis=+PONG"'
    try ftp 'echo "user = ftpdrop:$(cat /root/ftp-password)" | curl -sS -m 20 -K - -T /etc/hostname ftp://127.0.0.1/upload'
    try passive-ports '! systemctl is-active -q firewalld || nft list ruleset | grep -Eq "40000|helper.*ftp"'
    try backup 'ssh -i /root/backup-key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null bkup@127.0.0.1 sudo -n rsync -a /etc/hostname /var/backups/'
    try dump 'rm -f /var/backups/pg/all.sql; /usr/local/sbin/pg-nightly; test -s /var/backups/pg/all.sql'
    try deploy 'systemctl start deploy.service'
    try share 'runuser -u etl /usr/local/bin/etl-export; curl -fsS http://127.0.0.1:8081/reports/daily.csv'
    return $status
}

case ${1:-} in
    set-up) set_up ;;
    check) check ;;
    *) echo "usage: server.sh set-up | check" >&2; exit 2 ;;
esac
