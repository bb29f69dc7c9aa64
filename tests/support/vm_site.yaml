# The site file of `make bench ARGS=--vm`. The boot password is "lab".
format: 1
log_server: logs.site.example
admin_email: ops@site.example
time_servers: [ntp1.site.example]
name_servers: [192.0.2.1, 192.0.2.3]
allowed_accounts: [admin, mission, postgres, postfix, fapolicyd]
open_ports: [22/tcp, 80/tcp]
trusted_paths: [/opt/mission]
tmp_size: 512M
boot_user: bootkeeper
boot_password_hash: grub.pbkdf2.sha512.10000.AB12.61DE2D1341A74A7CAB42517EACD860E4438860EAC340FF63514C33F6667EB7E561ED0C4E16F19A382C2D578BDA9C1B3CE2B205667FD7103049C6C53495555430
