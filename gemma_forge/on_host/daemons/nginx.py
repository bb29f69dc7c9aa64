"""nginx: how it tests its configuration, and which sites it serves."""

from __future__ import annotations

import re

from gemma_forge.on_host.daemons.common.daemon import Daemon
from gemma_forge.on_host.system import commands


def _site_names() -> list[str]:
    """List the plain names among the `server_name`s. `nginx -T` prints all included files."""
    text = re.sub(r"#.*", "", commands.run(["nginx", "-T"]).stdout)
    names = " ".join(re.findall(r"\bserver_name\s+([^;]+);", text)).split()
    return [name for name in names if re.fullmatch(r"[a-zA-Z0-9][\w.-]*", name)]


DAEMON = Daemon(
    "nginx",
    config_test=("nginx", "-t", "-q"),
    is_reloaded_before_probes=True,
    site_names=_site_names,
)
