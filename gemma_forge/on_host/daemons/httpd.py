"""Apache: how it tests its configuration, and which sites it serves."""

from __future__ import annotations

import re

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.system import commands


def _site_names() -> list[str]:
    """List the names of the virtual hosts that share a port. Debian has apache2ctl for httpd."""
    dumps = (commands.run([name, "-t", "-D", "DUMP_VHOSTS"]) for name in ("httpd", "apache2ctl"))
    return [name for dump in dumps for name in re.findall(r"namevhost ([\w.-]+)", dump.stdout)]


DAEMON = Daemon(
    "httpd", config_test=("httpd", "-t"), is_reloaded_before_probes=True, site_names=_site_names
)
