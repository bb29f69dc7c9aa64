"""Check all that can be found wrong before the first change, the quickest first."""

from collections.abc import Callable, Collection

from gemma_forge.engine.prober import Prober
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.conventions import STORE, app_data_fault
from gemma_forge.protocol.faults import FaultKind
from gemma_forge.protocol.health import Health
from gemma_forge.protocol.messages.session import CheckReadiness
from gemma_forge.remote.host import Host
from gemma_forge.settings import Settings

_FIPS_RULES = ("configure_crypto_policy", "enable_fips_mode", "fips_custom_stig_sub_policy")


async def check_app_data(host: Host, settings: Settings) -> None:
    """Refuse a path that is misspelt, or that is a link to the system's own files."""
    for path in settings.app_data:
        resolved = await host.run(["realpath", "--canonicalize-existing", "--", path], 30)
        if resolved.status:
            raise UsageError(
                f"FORGE_APP_DATA names {path}, which does not exist on {host.account.name}.",
                "Correct it. Separate paths with commas, and quote one that has a space.",
            )
        if fault := app_data_fault(path, resolved.stdout.rstrip("\n")):
            raise UsageError(f"FORGE_APP_DATA: {fault}.", "Name the app's own folders.")


async def check_checkpoints(host: Host) -> str:
    """Check that a fix's writes can be traced, and that there is room for a checkpoint.

    Return a sentence on that room.
    """
    ready = await host.ask(CheckReadiness(host.settings.app_data))
    if ready.fault:
        raise ForgeError(
            f"What a fix writes on {host.account.name} could not be followed: {ready.fault}.",
            "The host needs Linux 5.5 or later and libseccomp, and root must be allowed to read "
            "its child processes: kernel.yama.ptrace_scope below 3, SELinux's deny_ptrace off.",
        )
    said = (
        f"A checkpoint needs {ready.needed_bytes >> 20} MB of free space in {STORE}, which has "
        f"{ready.free_bytes >> 20} MB."
    )
    if ready.needed_bytes > ready.free_bytes:
        raise ForgeError(said, "Free some space there. Until then, no change can be made.")
    return said


async def check_key_types(
    host: Host, profile: Collection[str], warn: Callable[[str], None]
) -> None:
    """Warn if the FIPS crypto policy would reject the SSH keys that the run uses."""
    if any(rule_id in profile for rule_id in _FIPS_RULES) and (
        trouble := await host.account.trouble_under_fips()
    ):
        warn(f"the FIPS crypto policy {trouble}. Until then, its fix will be reverted.")


async def first_probes(prober: Prober) -> Health:
    """Note how the host works before any change, and probe what must work from the start."""
    await prober.remember()
    return await prober.check_essentials()


def refuse_unhealthy(health: Health, prober: Prober, warn: Callable[[str], None]) -> None:
    """Refuse a host that fails a probe before any change, and warn of the faults that it has."""
    if health.has(FaultKind.UNKNOWN_CA):
        raise ForgeError(
            f"FORGE_HEALTH_URL cannot be checked: {health}.",
            "Add the CA's certificate to this machine's trust store, or run "
            "`export SSL_CERT_FILE=/path/to/ca.pem` first. That setting does not work in .env.",
        )
    if health.failed:
        raise ForgeError(
            f"The host is unhealthy before any change: {health}.",
            "Mend that first, or correct FORGE_HEALTH_URL, FORGE_HEALTH_COMMAND, FORGE_APP_UNITS "
            "or the site file's `checks`. Harm from a fix could not be told from this.",
        )
    for fault in prober.known_faults():
        warn(f"before any change, {fault}.")


def warn_if_app_is_unguarded(prober: Prober, warn: Callable[[str], None]) -> None:
    """Ask for a health setting if there is none. This is for a run without a rehearsal."""
    if not prober.guards_app:
        warn(
            "only login and units are guarded. Set FORGE_HEALTH_URL or "
            "FORGE_HEALTH_COMMAND to guard the application too."
        )
