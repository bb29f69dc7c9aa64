format: 1
admin_email: ops@site.example
allowed_accounts: [admin, mission]
open_ports: [22/tcp, 80/tcp]
boot_user: bootadmin
tmp_size: 512M
sysadm_group: wheel
fixes: fixes
answers:
  - stig_id: RHEL-09-231190
    status: not_applicable
    comment: The storage array encrypts every disk.
    reviewer: ISSO
    expires: 2099-06-30
