"""nginx: how it tests its configuration."""

from __future__ import annotations

from gemma_forge.on_host.daemons.common.daemon import Daemon

DAEMON = Daemon("nginx", config_test=("nginx", "-t", "-q"), is_reloaded_before_probes=True)
