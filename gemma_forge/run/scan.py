"""`scan`: the target's findings, with no change and no record."""

from collections.abc import Callable

from gemma_forge.history import enforcement
from gemma_forge.run import connection
from gemma_forge.scap.saved_scan import SavedScan
from gemma_forge.settings import Settings
from gemma_forge.site import file as site_file
from gemma_forge.site import rules as site_rules


async def scan(
    settings: Settings, say: Callable[[str], None], warn: Callable[[str], None]
) -> SavedScan:
    site = site_file.read(settings.site)
    settings = connection.with_target(settings, say)
    async with connection.open_target(settings, warn, site) as target:
        say(f"Scanning {settings.target} with the profile {target.scanner.profile}.")
        await target.scanner.fetch_content()
        found = await target.scanner.first_scan()
        demands = {r.id: site_rules.with_site(site, r).demand for r in found.profile.values()}
        read = await target.host.enforcement(demands, ()) | enforcement.by_site(demands, {})
    passing = enforcement.of_passing(found.results, read).items()
    lacking = {r: why for r, one in passing if (why := enforcement.why_not_in_force(one))}
    stig_ids = {rule.id: rule.stig_ids for rule in found.profile.values() if rule.stig_ids}
    return SavedScan(found.host_name, found.results, stig_ids, lacking)
