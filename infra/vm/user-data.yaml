#cloud-config
hostname: "${NAME}"
# This login survives the STIG: the FIPS policy accepts an ECDSA key, and sudo asks for a password.
users:
  - name: admin
    groups: [wheel]
    shell: /bin/bash
    lock_passwd: false
    hashed_passwd: "${PASSWORD_HASH}"
    ssh_authorized_keys: ["${PUBLIC_KEY}"]
ssh_pwauth: false
# The host key is made beforehand, so that even the first login can check it.
ssh_keys:
  ecdsa_private: "${HOST_KEY}"
  ecdsa_public: "${HOST_PUBLIC_KEY}"
packages:
  - openscap-scanner
  - scap-security-guide
  - systemd-container
  - nginx
  - postgresql-server
  - python3-psycopg2
write_files:
  - {path: /opt/mission/app.py, permissions: "0755", encoding: b64, content: "${APP}"}
  - {path: /root/provision.sh, permissions: "0700", encoding: b64, content: "${PROVISION}"}
runcmd:
  - [bash, /root/provision.sh]
