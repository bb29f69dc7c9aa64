"""Load the settings in the same way for every command."""

from gemma_forge.cli.output import warn
from gemma_forge.settings import Settings, load_settings, unknown_settings


def checked_settings(**overrides: str | None) -> Settings:
    """Load the settings, and warn of each FORGE_* variable that is not one."""
    settings = load_settings(**overrides)
    for name in unknown_settings():
        warn(f"{name} is not a setting of this release, and has no effect.")
    return settings
