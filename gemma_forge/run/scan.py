"""`scan`: the target's findings, with no change and no record."""

from collections.abc import Callable

from gemma_forge.record import enforcement
from gemma_forge.run.connection import connect
from gemma_forge.scap.content import benchmark
from gemma_forge.scap.content.origin import RuleOrigin, origin_of, stig_id_of
from gemma_forge.scap.scanning.saved_scan import SavedScan
from gemma_forge.settings import Settings
from gemma_forge.site import rules as site_rules
from gemma_forge.site import site_file


async def scan(
    settings: Settings, say: Callable[[str], None], warn: Callable[[str], None]
) -> SavedScan:
    site = site_file.read(settings.site)
    async with connect(settings, say, site) as reached:
        target = await reached.target(warn)
        say(f"Scanning {reached.settings.target} with the profile {target.scanner.profile}.")
        found = await target.scanner.first_scan()
        demands = {r.id: site_rules.with_site(site, r).demand for r in found.profile.values()}
        read = await target.host.enforcement(demands, ()) | enforcement.by_site(demands, {})
    in_force = enforcement.of_passing(found.results, read)
    lacking = {r: why for r, one in in_force.items() if (why := enforcement.why_not_in_force(one))}
    stig_ids = {rule.id: rule.stig_ids for rule in found.profile.values() if rule.stig_ids}
    results = dict(found.results)
    if found.inspection:
        counted = enforcement.overlaid(results, in_force)
        results |= benchmark.disagreements(found.inspection.results, counted, stig_ids, ())
        stig_ids |= {r: (stig_id_of(r),) for r in results if origin_of(r) is RuleOrigin.BENCHMARK}
    return SavedScan(found.host_name, results, stig_ids, lacking)
