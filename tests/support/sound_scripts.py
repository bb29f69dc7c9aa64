"""Scripts for the lab's findings that vendor fixes leave open. A scripted model says them."""


def _noexec(folder):
    """The lab's container mounts these itself, so fstab alone would not survive a reboot."""
    unit = f"noexec{folder.replace('/', '-')}.service"
    return f"""set -e
echo 'tmpfs {folder} tmpfs defaults,nodev,nosuid,noexec 0 0' >> /etc/fstab
cat > /etc/systemd/system/{unit} <<'END'
[Service]
Type=oneshot
ExecStart=/usr/bin/mount --options-mode=ignore -o remount,bind,nodev,nosuid,noexec {folder}
[Install]
WantedBy=multi-user.target
END
systemctl enable --now {unit}"""


# A model may name only servers that the host already knows, as it would from DHCP.
KNOWN_NAME_SERVERS = "echo DNS=192.0.2.53,192.0.2.54 > /var/lib/NetworkManager/internal-host0.lease"
SCRIPTS = {
    "chronyd_server_directive": "sed -i 's/^pool /server /' /etc/chrony.conf",
    "network_configure_name_resolution": (
        "printf 'nameserver 192.0.2.53\\nnameserver 192.0.2.54\\n' >> /etc/resolv.conf"
    ),
    "selinux_context_elevation_for_sudo": (
        "echo '%wheel ALL=(ALL) TYPE=sysadm_t ROLE=sysadm_r ALL' > /etc/sudoers.d/10-context\n"
        "chmod 440 /etc/sudoers.d/10-context"
    ),
    "mount_option_tmp_noexec": _noexec("/tmp"),
    "package_firewalld_installed": """set -e
dnf install -y firewalld
systemctl start firewalld
firewall-cmd --permanent --add-service=ssh --add-service=http
firewall-cmd --reload""",
}
