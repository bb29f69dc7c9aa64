"""Read today's waivers and site file for outputs that describe a recorded run.

Both are often written after the run. One that cannot be read does not stop the output: it gets a
warning, and what the run has recorded counts instead.
"""

from collections.abc import Callable, Sequence

from gemma_forge.errors import UsageError
from gemma_forge.record import reading
from gemma_forge.record.reading import StoredRun
from gemma_forge.record.state import HostState
from gemma_forge.record.storage.database import DamagedRecordError
from gemma_forge.settings import Settings
from gemma_forge.site import site_file, waivers
from gemma_forge.site.site_file import Site
from gemma_forge.site.waivers import Waiver

Warn = Callable[[str], None]
_WAIVERS_NOT_USED = "FORGE_WAIVERS is not used. The report shows the waivers on record."


def state_of_host(run: StoredRun, settings: Settings, warn: Warn) -> HostState:
    """Return the state of the run's host with today's waivers and site file."""
    try:
        state = reading.state_with_waivers(run, sound_waivers(settings, warn), warn)
    except DamagedRecordError:
        raise
    except UsageError as error:  # the file names a rule that the host's content lacks
        warn(f"{_WAIVERS_NOT_USED} {error}")
        state = reading.state_with_waivers(run, None, warn)
    return reading.with_site(state, sound_site(settings, warn))


def sound_waivers(settings: Settings, warn: Warn) -> Sequence[Waiver] | None:
    try:
        return waivers.read(settings.waivers) if settings.waivers else None
    except UsageError as error:
        warn(f"{_WAIVERS_NOT_USED} {error}")
        return None


def sound_site(settings: Settings, warn: Warn) -> Site:
    try:
        return site_file.read(settings.site)
    except UsageError as error:
        warn(f"FORGE_SITE is not used, so the answers and the marking on record count. {error}")
        return Site()
