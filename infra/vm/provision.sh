#!/bin/bash
# Runs once in the VM, from cloud-init: nginx -> the mission app -> PostgreSQL.
set -euo pipefail

# Check for the SCAP content now. One build of its package lacked it, and scans failed much later.
test -f /usr/share/xml/scap/ssg/content/ssg-rl9-ds.xml

useradd --system --shell /sbin/nologin --no-create-home --home-dir /opt/mission mission
postgresql-setup --initdb
systemctl enable --now postgresql
cd /
runuser -u postgres -- createuser mission
runuser -u postgres -- createdb --owner mission mission
runuser -u mission -- psql -v ON_ERROR_STOP=1 mission <<'END'
CREATE TABLE assets (id serial PRIMARY KEY, name text NOT NULL);
INSERT INTO assets (name) VALUES ('radar'), ('relay'), ('uplink');
END

# The unit runs the app through python3, whose SELinux label allows systemd to start it.
cat >/etc/systemd/system/mission-app.service <<'END'
[Unit]
Description=Mission app
After=postgresql.service

[Service]
User=mission
ExecStart=/usr/bin/python3 /opt/mission/app.py
Restart=on-failure

[Install]
WantedBy=multi-user.target
END
echo 'location = /health { proxy_pass http://127.0.0.1:8000; }' >/etc/nginx/default.d/mission.conf
setsebool -P httpd_can_network_connect on
systemctl enable --now mission-app nginx

# Turn cloud-init off, so that it does not rewrite sshd's and the resolver's files after a fix.
touch /etc/cloud/cloud-init.disabled
