"""Tell which machine this is. Changes nothing."""

from __future__ import annotations

import hmac
import os
from typing import Any

from . import state

_MACHINE_IDS = ("/etc/machine-id", "/sys/class/dmi/id/product_uuid")


def read() -> dict[str, Any]:
    """Return the host's id and name.

    A clone may keep the machine id, but its hypervisor or its board gives it a new UUID. systemd
    wants the machine id kept secret, so only a keyed digest of it leaves the host.
    """
    ids = [state.text_of(path).strip().lower() for path in _MACHINE_IDS]
    name = os.uname().nodename
    known = " ".join(ids) if any(ids) else name
    digest = hmac.new(known.encode(errors="surrogateescape"), b"gemma-forge", "sha256")
    return {"host_id": digest.hexdigest()[:32], "host_name": name}
