"""Apache: how it tests its configuration."""

from __future__ import annotations

from gemma_forge.on_host.daemons.common.daemon import Daemon

DAEMON = Daemon("httpd", config_test=("httpd", "-t"), is_reloaded_before_probes=True)
