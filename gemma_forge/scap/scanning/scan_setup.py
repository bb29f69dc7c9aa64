"""Choose the content, the profile and the tailoring for a host, and make its `Scanner`.

Everything is checked here, in seconds and without a scan, so that a wrong setting is refused early.
"""

from collections.abc import Callable, Mapping

from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.messages.session import ReadCapacity
from gemma_forge.remote.host import Host
from gemma_forge.scap.content import rules
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.content.tailoring import Tailoring
from gemma_forge.scap.content.values import Value, Values
from gemma_forge.scap.products import systems
from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.scap.scanning import oscap
from gemma_forge.scap.scanning.inspector import Inspector
from gemma_forge.scap.scanning.oscap import ScanContent, complaint
from gemma_forge.scap.scanning.results import parse_content
from gemma_forge.scap.scanning.scanner import QUICK_SECONDS, ContentFile, Scanner
from gemma_forge.settings import Settings

DEFAULT_PROFILE = "stig"
MOST_LANES = 2  # scanners at once; the app needs cores too
LANE_BYTES = 2 << 30  # the spare memory that each scanner needs

ChooseValues = Callable[[Mapping[str, Value]], Mapping[str, str]]


async def prepare(
    host: Host, settings: Settings, warn: Callable[[str], None], choose: ChooseValues | None = None
) -> Scanner:
    """Make the scanner that the settings ask for.

    `choose` is given the content's values, and returns those to set otherwise.
    """
    benchmark = Benchmark.read(settings.benchmark) if settings.benchmark else None
    datastream = await choose_datastream(host, settings, warn)
    await scanner_version(host)
    is_file = (await host.run(["test", "-f", datastream], QUICK_SECONDS)).status == 0
    if not is_file:
        raise UsageError(
            f"There is no SCAP content at {datastream} on {host.account.name}.",
            "Install scap-security-guide there, or set FORGE_CONTENT to a datastream's full "
            "path on the target.",
        )
    tailoring = settings.tailoring and Tailoring.read(settings.tailoring, settings.profile)
    profile = tailoring.profile if tailoring else settings.profile or DEFAULT_PROFILE
    if tailoring and settings.profile and not tailoring.is_named(settings.profile):
        warn(
            f"FORGE_PROFILE={settings.profile} has no effect beside FORGE_TAILORING, whose own "
            f"profile {profile} is used. Unset one of them."
        )
    content = ContentFile(host, datastream)
    source = ScanContent(datastream, profile, tailoring.data if tailoring else None)
    if choose:
        values = Values(parse_content(await content.data()), profile, tailoring or None)
        if values.has_profile and (chosen := choose(values.by_name)):
            made = values.tailoring_with(chosen)
            source = ScanContent(datastream, made.profile, made.data)
    fixes = await _vendor_fixes(host, source)
    inspector = await Inspector.prepare(host, benchmark) if benchmark else None
    room = await host.ask(ReadCapacity())
    lane_count = max(1, min(MOST_LANES, room.cores, room.spare_bytes // LANE_BYTES))
    tailored = f"{tailoring.profile}, which {tailoring.changes}" if tailoring else ""
    return Scanner(host, source, inspector, lane_count, content, fixes, tailored)


async def _vendor_fixes(host: Host, source: ScanContent) -> Mapping[str, str | None]:
    """Return the vendor's fix for each rule of the profile, by the rule's full id.

    If oscap gives none, find out whether the content, the tailoring or the profile is wrong.
    """
    words = ("generate", "fix", "--fix-type", "bash", "--output", oscap.FIXES)
    [done] = await oscap.run(host, [source.command(*words)], QUICK_SECONDS)
    fixes = rules.read_fixes(done.files.get(oscap.FIXES, b"").decode(errors="replace"))
    if done.status == 0 and fixes:
        return fixes
    info = await host.run(["oscap", "info", "--profiles", source.path], QUICK_SECONDS)
    ids = [line.split(":")[0].split("_profile_")[-1] for line in info.stdout.splitlines()]
    if info.status or not ids:
        raise UsageError(
            f"{source.path} is not SCAP content with profiles: {complaint(info)}",
            f"Set FORGE_CONTENT to a datastream, such as {RHEL9.datastreams['rocky']}.",
        )
    if source.tailoring:
        raise UsageError(
            f"FORGE_TAILORING selects no rule of {source.path}: {complaint(done)}",
            "Use a tailoring file that was made for this content.",
        )
    raise UsageError(
        f"{source.path} has no profile {source.profile!r} that selects rules.",
        f"Set FORGE_PROFILE to one of: {', '.join(ids)}.",
    )


async def scanner_version(host: Host) -> str:
    """Return the first line of `oscap --version`. Refuse a host on which oscap does not run."""
    done = await host.run(["oscap", "--version"], QUICK_SECONDS)
    if done.status:
        raise ForgeError(
            f"oscap is not installed on {host.account.name}, or does not start.",
            "Run there: dnf install openscap-scanner scap-security-guide",
        )
    return done.stdout.partition("\n")[0]


async def choose_datastream(host: Host, settings: Settings, warn: Callable[[str], None]) -> str:
    """Return the path of the content with which to scan this host, or refuse its system."""
    release = await host.run(["cat", "/etc/os-release"], QUICK_SECONDS)
    if release.status:  # os-release(5) names this second place
        release = await host.run(["cat", "/usr/lib/os-release"], QUICK_SECONDS)
    named = None
    if path := settings.content:
        grep = ["grep", "--max-count=1", "--only-matching", "--devices=skip", "--perl-regexp"]
        found = await host.run([*grep, r"content_benchmark_\K[\w-]+", "--", path], QUICK_SECONDS)
        named = systems.NamedContent(path, found.stdout.partition("\n")[0])
    return systems.datastream_for(systems.parse_os_release(release.stdout), named, warn)
