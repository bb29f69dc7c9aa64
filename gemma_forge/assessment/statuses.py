"""Turn the results of a requirement's rules into its status."""

from collections.abc import Iterable

from gemma_forge.protocol.results import Result, Results
from gemma_forge.scap.content.origin import RuleOrigin, origin_of
from gemma_forge.scap.products.rhel9 import applicability
from gemma_forge.site.answers import Status


def roll_up(results: Iterable[Result]) -> Status:
    """Combine the results of a requirement's rules into its status. One failure makes it Open."""
    found = set(results)
    if Result.FAIL in found:
        return Status.OPEN
    if not found or found - {Result.PASS, Result.FIXED, Result.NOT_APPLICABLE}:
        return Status.NOT_REVIEWED
    return Status.NOT_APPLICABLE if found == {Result.NOT_APPLICABLE} else Status.NOT_A_FINDING


def status_by_scans(stig_id: str, results: Results) -> Status:
    """Return a requirement's status from the results of the content and of DISA's benchmark.

    The content decides, unless it has no result or the benchmark fails the requirement.
    """
    own = [result for r, result in results.items() if origin_of(r) is RuleOrigin.CONTENT]
    disas = [result for r, result in results.items() if origin_of(r) is RuleOrigin.BENCHMARK]
    is_silent = set(own) <= {Result.NOT_SELECTED, Result.NOT_CHECKED}
    status = roll_up(disas if is_silent or Result.FAIL in disas else own)
    if status is Status.NOT_APPLICABLE and applicability.of(stig_id):
        return Status.OPEN if roll_up(disas) is Status.NOT_REVIEWED else roll_up(disas)
    return status
