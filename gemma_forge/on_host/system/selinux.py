"""Read how SELinux is set up for the next boot and the next login. Changes nothing."""

from __future__ import annotations

import re

from gemma_forge.on_host.system import files


def config() -> dict[str, str]:
    """Return the variables of /etc/selinux/config, such as SELINUX and SELINUXTYPE."""
    return parse_config(files.text_of("/etc/selinux/config"))


def users() -> dict[str, str]:
    """Return the SELinux user of each login that the configured policy maps."""
    return parse_users(files.text_of(f"/etc/selinux/{config().get('SELINUXTYPE')}/seusers"))


def parse_config(text: str) -> dict[str, str]:
    """Parse /etc/selinux/config."""
    return dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(\w+)", text))


def parse_users(text: str) -> dict[str, str]:
    """Parse a policy's `seusers`. A login is an account, a `%group` or `__default__`."""
    return dict(re.findall(r"(?m)^([^#:\s]+):(\w+)", text))
