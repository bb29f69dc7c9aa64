"""The formats of files whose programs have no module of their own."""

from gemma_forge.on_host.daemons.common.daemon import FileFormat

FORMATS = [
    FileFormat(
        ("/etc/login.defs", "/etc/csh.*", "/etc/ssh/ssh_config*"),
        option="{name} {value}",
        line=r"\w+\s+[^=\s].*",
    ),
    FileFormat(("/etc/fstab",), line=r"(\S+\s+){3}\S+(\s+\d){0,2}"),
    FileFormat(("/etc/dnf/dnf.conf", "/etc/yum.conf"), option="{name}={value}", section="main"),
    FileFormat(
        ("/etc/selinux/config", "/etc/default/*", "/etc/sysconfig/*"), option="{name}={value}"
    ),
    FileFormat(
        ("*/systemd/*", "/etc/NetworkManager/*.conf", "/etc/yum.repos.d/*"),
        option="{name}={value}",
        has_sections=True,
    ),
]
