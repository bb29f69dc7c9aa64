"""Gather what the settings and the site file say about the host's workloads."""

from gemma_forge.protocol.messages.twin import TwinSettings
from gemma_forge.settings import Settings
from gemma_forge.site.site_file import Site


def twin_settings(settings: Settings, site: Site) -> TwinSettings:
    checks = dict(site.checks)
    if settings.health_command:
        checks["FORGE_HEALTH_COMMAND"] = settings.health_command
    return TwinSettings(
        checks=checks,
        health_url=str(settings.health_url or ""),
        never_run=site.never_run,
        open_ports=site.facts.get("open_ports"),
        job_seconds=site.job_seconds,
    )
