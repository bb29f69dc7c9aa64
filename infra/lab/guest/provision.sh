#!/bin/bash
# Turns a Debian 13 tree into the lab. lab.sh runs it once, offline, inside the image.
set -euo pipefail
[[ $0 == /setup/provision.sh && ${container:-} == systemd-nspawn ]] || { echo "only lab.sh build runs this" >&2; exit 1; }
umask 022
export LANG=C.UTF-8
RELEASE=9.6 LAB=/opt/lab

# put PATH [MODE]: write stdin to a new file.
put() { rm -f "$1"; install -D -m "${2:-644}" /dev/stdin "$1"; }
names() { awk -v state="^($1)\$" '!/^#/ && $2 ~ state { print $1 }' $LAB/rpm-map; }

packages() {
    put $LAB/rpm-map </setup/rpm-map
    put /usr/bin/dnf 755 </setup/dnf
    ln -s dnf /usr/bin/yum
    (cd $LAB/repo && apt-ftparchive packages . >Packages)
    rm -f /etc/apt/sources.list.d/*
    echo "deb [trusted=yes] file:$LAB/repo ./" >/etc/apt/sources.list
    apt-get -qq update
    echo 'postfix postfix/main_mailer_type select Local only' | debconf-set-selections
    # As on RHEL, installing a package starts nothing. firewalld is the exception, so that
    # the outage it causes follows its own fix and does not wait for a reboot. It hangs
    # unless D-Bus may reload and learn of the new polkitd account.
    put /usr/sbin/policy-rc.d 755 <<'END'
#!/bin/sh
case "$*" in *firewalld* | *dbus* | *stop*) exit 0 ;; *) exit 101 ;; esac
END

    # One empty RPM per name. Debian's rpm keeps its database in $HOME unless told otherwise.
    echo '%_dbpath /var/lib/rpm' | put /etc/rpm/macros
    local name
    {
        printf 'Name: markers\nVersion: %s\nRelease: 1.el9\nSummary: Markers\nLicense: none\n%%description\n' $RELEASE
        for name in $(names '.*'); do
            printf '%%package -n %s\nSummary: Lab marker\n%%description -n %s\n%%files -n %s\n' "$name" "$name" "$name"
        done
    } >/setup/markers.spec
    rpmbuild --quiet -bb -D '_topdir /setup/rpmbuild' -D "_rpmdir $LAB/rpms" -D '_rpmfilename %%{NAME}.rpm' /setup/markers.spec
    rpm --initdb
    for name in $(names base); do rpm -i --nodeps "$LAB/rpms/$name.rpm"; done
    names installed | xargs dnf install -y

    # Files that dnf lays down with a package, where RHEL's package has them and Debian's does not.
    put $LAB/files/aide/usr/sbin/aide 755 <<'END'
#!/bin/sh
case "$*" in *--config* | *-c\ *) exec /usr/bin/aide "$@" ;; esac
exec /usr/bin/aide --config /etc/aide.conf "$@"
END
    put $LAB/files/aide/etc/aide.conf <<'END'
@@define DBDIR /var/lib/aide
database_in=file:@@{DBDIR}/aide.db.gz
database_out=file:@@{DBDIR}/aide.db.new.gz
gzip_dbout=yes
report_url=stdout
NORMAL = p+i+n+u+g+s+m+c+sha256
/etc NORMAL
/usr/sbin NORMAL
END
    mkdir -p $LAB/files/aide/var/lib/aide
    echo 'permissive = 0' | put $LAB/files/fapolicyd/etc/fapolicyd/fapolicyd.conf
}

rhel_files() {
    put /etc/os-release <<END
NAME="Red Hat Enterprise Linux"
VERSION="$RELEASE (Plow)"
ID="rhel"
ID_LIKE="fedora"
VERSION_ID="$RELEASE"
PLATFORM_ID="platform:el9"
PRETTY_NAME="Red Hat Enterprise Linux $RELEASE (Plow)"
CPE_NAME="cpe:/o:redhat:enterprise_linux:9::baseos"
END
    echo "Red Hat Enterprise Linux release $RELEASE (Plow)" >/etc/redhat-release
    ln -s redhat-release /etc/system-release
    printf '\\S\nKernel \\r on an \\m\n' | tee /etc/issue >/etc/issue.net
    : >/etc/motd
    ln -sf bash /usr/bin/sh
    printf '[main]\ngpgcheck=1\nclean_requirements_on_remove=True\n' | put /etc/dnf/dnf.conf
    printf '[lab]\nname=Lab\nbaseurl=file://%s/rpms\nenabled=1\ngpgcheck=1\n' $LAB | put /etc/yum.repos.d/lab.repo
    printf '# System-wide settings for bash\numask 022\n' >/etc/bashrc
    echo '# Local settings; see also /etc/sysctl.d' >/etc/sysctl.conf
    ln -sf ../sysctl.conf /etc/sysctl.d/99-sysctl.conf
    mkdir -p /etc/{sysconfig,modprobe.d,cron.{d,hourly,daily,weekly,monthly}} /var/log/faillock
    touch /etc/cron.deny
    ln -s ../lib/openssh /usr/libexec/openssh
    sed -i 's/^ENCRYPT_METHOD.*/ENCRYPT_METHOD SHA512/' /etc/login.defs
    printf 'UMASK\t\t022\n' >>/etc/login.defs
    for file in .bash_logout .bash_profile .bashrc .cshrc .tcshrc; do
        echo "# $file" | put /usr/share/rootfiles/$file
    done

    put /etc/rsyslog.conf <<'END'
global(workDirectory="/var/spool/rsyslog")
module(load="imuxsock")
include(file="/etc/rsyslog.d/*.conf" mode="optional")
*.info;mail.none;authpriv.none;cron.none /var/log/messages
authpriv.* /var/log/secure
mail.* -/var/log/maillog
cron.* /var/log/cron
END
    install -m 600 /dev/null /var/log/messages

    # The guest has no time source and may not set the clock (-x).
    printf 'pool ntp.invalid iburst\ndriftfile /var/lib/chrony/drift\n' >/etc/chrony.conf
    echo 'DAEMON_OPTS="-x -f /etc/chrony.conf"' >/etc/default/chrony
    rename_unit chrony chronyd
    sed -i '/^ConditionCapability/d' /usr/lib/systemd/system/chronyd.service
    # One fix enables chrony-wait, which would hold every boot for three minutes.
    printf '[Unit]\nConditionVirtualization=!container\n' | put /usr/lib/systemd/system/chrony-wait.service.d/lab.conf
    rename_unit cron crond

    # The kernel's audit subsystem is closed to a container, so auditd cannot start.
    # The checks read this unit to learn that rules come from /etc/audit/rules.d.
    sed -i -e '/^ExecStart=/a ExecStartPost=-/sbin/augenrules --load' \
        -e '/^\[Unit\]/a ConditionVirtualization=!container' /usr/lib/systemd/system/auditd.service
    systemctl mask audit-rules.service
    sed -i 's/^log_group.*/log_group = root/' /etc/audit/auditd.conf
    chown root:root /var/log/audit

    mkdir -p /etc/crypto-policies/{back-ends,state,policies/modules}
    put /usr/bin/update-crypto-policies 755 </setup/update-crypto-policies
    update-crypto-policies --set DEFAULT
}

# rename_unit DEBIAN RHEL: the checks want the RHEL name to be the unit, not an alias of it.
rename_unit() {
    local dir=/usr/lib/systemd/system
    systemctl disable "$1.service"
    sed '/^Alias=/d' "$dir/$1.service" | put "$dir/$2.service"
    ln -sf "$2.service" "$dir/$1.service"
    systemctl enable "$2.service"
}

pam() {
    put /etc/pam.d/system-auth <<'END'
#%PAM-1.0
auth        required      pam_env.so
auth        sufficient    pam_unix.so try_first_pass nullok
auth        required      pam_deny.so

account     required      pam_unix.so

password    requisite     pam_pwquality.so try_first_pass local_users_only
password    sufficient    pam_unix.so try_first_pass use_authtok nullok sha512 shadow
password    required      pam_deny.so

session     optional      pam_keyinit.so revoke
session     required      pam_limits.so
-session    optional      pam_systemd.so
session     required      pam_unix.so
END
    cp /etc/pam.d/system-auth /etc/pam.d/password-auth
    printf '#%%PAM-1.0\nsession     optional      pam_umask.so silent\n' >/etc/pam.d/postlogin

    stack() { printf "%-11s include       $1\n" auth account password session; echo 'session     include       postlogin'; }
    { echo 'account     required      pam_nologin.so'; stack password-auth; } >/etc/pam.d/sshd
    for service in sudo sudo-i login passwd; do stack system-auth >/etc/pam.d/$service; done
    {
        echo 'auth        sufficient    pam_rootok.so'
        echo '#auth       required      pam_wheel.so use_uid'
        stack system-auth
    } >/etc/pam.d/su
    # Debian's remaining services reach the same stack.
    for type in auth account password session; do echo "$type include system-auth" >/etc/pam.d/common-$type; done
    cp /etc/pam.d/common-session /etc/pam.d/common-session-noninteractive
}

access() {
    put /etc/ssh/sshd_config 600 <<'END'
Include /etc/ssh/sshd_config.d/*.conf
AuthorizedKeysFile .ssh/authorized_keys
Subsystem sftp /usr/lib/openssh/sftp-server
END
    put /etc/ssh/sshd_config.d/50-redhat.conf 600 <<'END'
Include /etc/crypto-policies/back-ends/opensshserver.config
SyslogFacility AUTHPRIV
KbdInteractiveAuthentication no
GSSAPIAuthentication yes
UsePAM yes
X11Forwarding yes
PrintMotd no
END
    echo 'Include /etc/crypto-policies/back-ends/openssh.config' >/etc/ssh/ssh_config.d/50-redhat.conf
    # RHEL 9's sshd has no per-source penalties, and here every client has the same address.
    echo 'SSHD_OPTS="-o PerSourcePenalties=no"' >/etc/default/ssh
    rename_unit ssh sshd
    systemctl mask ssh.socket
    mkdir -p /etc/systemd/system-generators
    ln -s /dev/null /etc/systemd/system-generators/systemd-ssh-generator
    rm -f /etc/ssh/ssh_host_*
    ssh-keygen -A

    groupadd --system wheel
    useradd --create-home --shell /bin/bash --groups wheel admin
    echo "admin:$(</setup/password)" | chpasswd --crypt-method SHA512
    install -d -m 700 -o admin -g admin /home/admin/.ssh
    install -m 600 -o admin -g admin /setup/id_ecdsa.pub /home/admin/.ssh/authorized_keys
    put /etc/sudoers 440 <<'END'
Defaults env_reset
Defaults !admin_flag
Defaults secure_path = /sbin:/bin:/usr/sbin:/usr/bin
root ALL=(ALL) ALL
%wheel ALL=(ALL) ALL
#includedir /etc/sudoers.d
END
    rm -f /etc/sudoers.d/README
    echo 'admin ALL=(ALL) NOPASSWD:ALL' | put /etc/sudoers.d/90-cloud-init-users 440
}

network() {
    echo forgelab >/etc/hostname
    printf '127.0.0.1 localhost forgelab\n::1 localhost\n' >/etc/hosts
    put /etc/resolv.conf </dev/null
    systemd-machine-id-setup
    # On Rocky a udev rule keeps NetworkManager from veth links. A container has no udev.
    put /etc/NetworkManager/NetworkManager.conf <<END
[main]
plugins=keyfile

[device]
match-device=interface-name:host0
managed=1

[device-veth]
match-device=driver:veth,except:interface-name:host0
managed=0
END
    put /etc/NetworkManager/system-connections/host0.nmconnection 600 <<END
[connection]
id=host0
type=ethernet
interface-name=host0

[ipv4]
method=manual
address1=$GUEST/24

[ipv6]
method=link-local
END
    systemctl mask NetworkManager-wait-online.service console-getty.service
    # Nothing changes the guest on a schedule.
    systemctl mask {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim,logrotate}.timer
    rm -f /etc/cron.d/e2scrub_all /etc/cron.daily/*
}

mission_app() {
    useradd --system --shell /sbin/nologin --no-create-home --home-dir /opt/mission mission
    put /opt/mission/app.py 755 </setup/app.py
    put /etc/systemd/system/mission-app.service <<'END'
[Unit]
Description=Mission app
After=postgresql.service

[Service]
User=mission
ExecStart=/opt/mission/app.py
# The unit counts as started only when the app answers.
ExecStartPost=curl -fs -o /dev/null --retry-all-errors --retry 20 --retry-delay 1 http://127.0.0.1:8000/health
Restart=on-failure

[Install]
WantedBy=multi-user.target
END
    systemctl enable mission-app.service
    rm /etc/nginx/sites-enabled/default
    put /etc/nginx/conf.d/mission.conf <<'END'
server {
    listen 80 default_server;
    location / { proxy_pass http://127.0.0.1:8000; }
}
END
    local version
    version=$(ls /usr/lib/postgresql)
    # The package's own cluster takes its port from what was free on the build machine.
    pg_dropcluster "$version" main || true
    pg_createcluster --port 5432 --locale C.UTF-8 --start "$version" main
    runuser -u postgres -- psql -v ON_ERROR_STOP=1 <<'END'
CREATE ROLE mission LOGIN;
CREATE DATABASE mission OWNER mission;
\connect mission
SET ROLE mission;
CREATE TABLE assets (id serial PRIMARY KEY, name text NOT NULL);
INSERT INTO assets (name) VALUES ('radar'), ('relay'), ('uplink');
END
    pg_ctlcluster "$version" main stop
}

packages
mission_app
network
access
pam
rhel_files
