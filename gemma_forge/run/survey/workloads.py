"""Boot a twin only to learn which workloads a rehearsal would cover, for `doctor` and `init`."""

from gemma_forge.engine.rehearsal.rehearsal import take_baseline
from gemma_forge.protocol.messages.session import HasOpenChange
from gemma_forge.protocol.messages.twin import TwinSettings
from gemma_forge.protocol.workloads import Workload
from gemma_forge.remote import claiming, twins
from gemma_forge.remote.host import Host


async def on_a_twin(host: Host, settings: TwinSettings) -> tuple[Workload, ...]:
    """Claim the host, and find and exercise its workloads on a twin.

    Raises `HostBusyError` or `NoTwinError`. The claim lasts as long as the connection, so call
    this last. A host with an open change is not even claimed: that would hold its watchdog back,
    and stop the deadline of a trial boot.
    """
    if await host.ask(HasOpenChange()):
        raise claiming.HostBusyError(host)
    await claiming.claim_to_read(host)
    async with twins.of(host, settings) as twin:
        return (await take_baseline(twin)).workloads
