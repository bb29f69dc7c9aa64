"""Match the waiver file to one host of the record, and warn of names that match nothing."""

from collections.abc import Callable, Iterator, Sequence

from gemma_forge.protocol.addresses import names_host
from gemma_forge.record.events import WaiversRead
from gemma_forge.record.state import HostState
from gemma_forge.scap.content.names import suggestion
from gemma_forge.site import waivers
from gemma_forge.site.waivers import NamesByRule, Waiver


def for_host(
    given: Sequence[Waiver], state: HostState, known: NamesByRule, warn: Callable[[str], None]
) -> WaiversRead:
    """Make the event with the host's waivers. One that holds and names no known rule is refused."""
    waivers.all_by_rule([waiver for waiver in given if not waiver.has_expired], known)
    own = waivers.for_host(given, state.all_names)
    expired = waivers.of_known_rules([waiver for waiver in own if waiver.has_expired], known)
    return WaiversRead(
        rules=waivers.by_rule(waivers.unexpired(own, warn), known),
        expired=waivers.by_rule(expired, known),
        listed=tuple(given),
    )


def unmatched_hosts(given: Sequence[Waiver], hosts: Sequence[set[str]]) -> Iterator[str]:
    """Yield a warning for each host that a waiver names and that is none of these."""
    known = sorted(set().union(*hosts))
    for waiver in (waiver for waiver in given if not waiver.has_expired):
        for name in waiver.hosts:
            if not any(names_host(name, names) for names in hosts):
                cure = suggestion(name, known, "That is right if it has not been scanned yet.")
                said = f"names the host {name}, which is not in the record"
                yield f"the waiver of {waiver.name} {said}. {cure}"


def unmatched_exceptions(state: HostState) -> Iterator[str]:
    """Yield a warning for each excepted account or path that is no offender on the host."""
    listed = [r for r in state.rules.values() if r.granted and r.offenders is not None]
    for waiver in dict.fromkeys(rule.granted for rule in listed if rule.granted):
        offenders = [one for r in listed if r.granted == waiver for one in r.offenders or ()]
        known = [name for one in offenders for name in (one.account, one.path) if name]
        for name in waiver.exceptions:
            if not any(one.is_excepted_by([name]) for one in offenders):
                cure = suggestion(name, known, f"`gemma-forge show {waiver.name}` lists them.")
                yield f"the waiver of {waiver.name} excepts {name}, which is no offender. {cure}"
