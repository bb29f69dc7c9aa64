"""Tell which boot this is, and whether the host is starting or stopping."""

from __future__ import annotations

import os

from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.commands import run

BOOT_SECONDS = 300


def boot_id() -> str:
    return files.text_of("/proc/sys/kernel/random/boot_id").strip()


def wait_for_boot() -> None:
    """Some hosts never finish starting, so only the first minutes count as the boot."""
    began = int(files.text_of("/proc/1/stat").split()[21]) / os.sysconf("SC_CLK_TCK")
    uptime = float(files.text_of("/proc/uptime").split()[0]) - began
    run(["systemctl", "is-system-running", "--wait"], BOOT_SECONDS - uptime)


def is_shutting_down() -> bool:
    return run(["systemctl", "is-system-running"], 10).stdout.strip() == "stopping"


def shutdown_is_scheduled() -> bool:
    return os.path.exists("/run/systemd/shutdown/scheduled")
