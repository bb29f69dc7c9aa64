"""`init`: write a site file from what the host and the content show. It changes no host."""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

from gemma_forge import text
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.protocol.messages.inspection import ListUnpackagedFiles, ReadSiteFacts, SiteFacts
from gemma_forge.protocol.messages.twin import JOB_SECONDS
from gemma_forge.protocol.results import Result, Results
from gemma_forge.protocol.wording import some
from gemma_forge.record import coverage
from gemma_forge.record.outcome import NO_VERDICT
from gemma_forge.remediation.planning import access
from gemma_forge.run.connection import Connection, connect, open_host
from gemma_forge.run.survey import workloads
from gemma_forge.run.twin_settings import twin_settings
from gemma_forge.scap.content.rules import Rule
from gemma_forge.settings import Settings
from gemma_forge.site import keys, manual_steps, rules, site_file
from gemma_forge.site.site_file import Site

_WIDTH = 98
_LONGEST_VALUE = 60
_MOST_FILES = 20
_APP_FOLDER = re.compile(r"/(opt|srv)/[^/]+(?=/)")
# Accounts that the STIG's packages create, and that the content's list of allowed accounts lacks.
_BROUGHT_ACCOUNTS = {
    "package_postfix_installed": "postfix",
    "package_fapolicyd_installed": "fapolicyd",
    "package_libreswan_installed": "unbound",
}
_HEAD = """\
# The site's own facts for {host}. FORGE_SITE must name this file.
# Nothing is decided yet. Where a setting applies, take its # away and put your value in.
# Paths count from this file.
format: 1

# The marking that every page and export shows.
#marking: CUI
"""
_OTHER_OUTPUT = "Name another file with --output, in a folder that you can write."
_NO_TWIN = "No workload was tried on a twin. `gemma-forge doctor` tells which are uncovered."
_ABOUT_UNCOVERED = (
    "No rehearsal shows whether a fix harms these. If one matters, give it a command under "
    "`checks`. If one runs out of time, raise `job_seconds`."
)
_WORKLOADS = f"""\
# Commands that must still succeed after each fix. bash runs them as root, on the twin and often on
# the host, so they should be quick and change nothing.
#checks:
#  portal: curl -fsS http://127.0.0.1:8443/health

# Jobs that even the twin leaves alone: full paths of cron files or scripts, and names of units.
#never_run: [/etc/cron.d/billing, billing.timer]

# How many seconds one job may run on the twin.
#job_seconds: {JOB_SECONDS:g}

# Rules or STIG IDs to fix although a rehearsal, or evidence of use on the host, speaks against it.
#fix_anyway: [sysctl_net_ipv4_conf_all_forwarding]
"""


def check_output(output: Path) -> None:
    """Refuse a site file that exists already, or has no folder to go into."""
    if output.exists() or output.is_symlink() or not output.parent.is_dir():
        cause = f"{output} exists, or its folder does not. Nothing is overwritten."
        raise UsageError(cause, _OTHER_OUTPUT)


async def check_login(settings: Settings) -> None:
    """Log in, become root and try the sudo password once. Raise if one of them fails."""
    async with open_host(settings) as host:
        await access.check_password(host)


async def init(
    settings: Settings,
    output: Path,
    say: Callable[[str], None],
    warn: Callable[[str], None],
    *,
    with_twin: bool,
) -> None:
    """Scan the host, and write a site file in which every setting is still a comment.

    If the settings name a site file already, only the twin uses it.
    """
    async with connect(settings.model_copy(update={"benchmark": None}), say) as reached:
        target = await reached.target(warn)
        say(f"Scanning {reached.settings.target} with the profile {target.scanner.profile}.")
        scan, facts = await target.scanner.first_scan(), await target.host.ask(ReadSiteFacts())
        unpackaged = await target.host.ask(ListUnpackagedFiles(target.host.settings.app_units))
        covered = [_NO_TWIN]
        if with_twin:
            covered = await _try_workloads(reached, say, warn)
    parts = [
        _HEAD.format(host=text.one_line(scan.host_name)),
        *_decisions(scan.profile, scan.results, facts, unpackaged),
        _comment(*covered),
        _WORKLOADS,
        _values(scan.profile),
        "# A folder of <rule id>.sh, which are tried before the vendor's fixes.\n#fixes: fixes\n",
        _answers(scan.profile, scan.results),
    ]
    try:
        output.touch(0o600, exist_ok=False)
        output.write_text("\n".join(parts), "utf-8")
    except OSError as error:
        cause = f"{output} cannot be written: {error.strerror}."
        raise UsageError(cause, _OTHER_OUTPUT) from error


async def _try_workloads(
    reached: Connection, say: Callable[[str], None], warn: Callable[[str], None]
) -> list[str]:
    """Try the workloads on a twin, print what is uncovered, and return that as paragraphs.

    The paragraphs quote no workload's output, because a site file is often shared.
    """
    say("Trying the host's workloads on a twin.")
    try:
        site = site_file.read(reached.settings.site)
        found = await workloads.on_a_twin(reached.host, twin_settings(reached.settings, site))
    except ForgeError as error:
        warn(f"no workload was tried. {error}")
        return [_NO_TWIN]
    missed = coverage.uncovered(found)
    tally = coverage.tally(len(found) - len(missed), len(missed))
    say(tally)
    for workload in missed:
        say(f"Uncovered: {text.one_line(str(workload))}")
    if not missed:
        return [tally]
    return [f"{tally} {_ABOUT_UNCOVERED}", *(f"- {one.summary}" for one in missed)]


def _comment(*paragraphs: str, indent: str = "# ") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent, break_on_hyphens=False)
    return "".join(f"{wrapper.fill(text.one_line(one))}\n" for one in paragraphs if one)


def _decisions(
    profile: Mapping[str, Rule], results: Results, facts: SiteFacts, unpackaged: Sequence[str]
) -> Iterator[str]:
    """Yield a commented entry for each key that a rule needs, with what the host has now."""
    own = _own_accounts(profile, facts)
    listeners = [f"{port} ({program or 'the kernel'})" for port, program in facts.listeners.items()]
    now = {
        "log_server": facts.log_servers,
        "admin_email": facts.root_mail,
        "time_servers": facts.time_servers,
        "name_servers": facts.name_servers,
        "allowed_accounts": own,
        "open_ports": listeners,
        "trusted_paths": [some(unpackaged, _MOST_FILES)] if unpackaged else [],
    }
    coming = [a for r, a in _BROUGHT_ACCOUNTS.items() if results.get(r) is Result.FAIL]
    proposed = {"allowed_accounts": [*own, *coming], "open_ports": list(facts.listeners)}
    proposed["trusted_paths"] = _folded(unpackaged)
    for name, key in keys.by_name().items():
        users = [
            r
            for r in profile
            if name in (rules.key_of(r), rules.placeholder_key(Site(), profile[r]))
        ]
        if users:
            listed = ", ".join(f"{r} ({_standing(results[r])})" for r in users)
            has = f"The host has: {', '.join(now[name]) or 'none'}." if name in now else ""
            if name == "allowed_accounts" and coming:
                has += f" The STIG's packages will bring: {', '.join(coming)}."
            value = (
                f"[{text.one_line(', '.join(proposed[name]))}]" if name in proposed else key.example
            )
            yield f"{_comment(key.about, f'Rules: {listed}.', has)}#{name}: {value}\n"


def _folded(paths: Sequence[str]) -> list[str]:
    """Replace the files in an app's folder under /opt or /srv by that folder.

    Other files are listed one by one, since users' files may lie beside them.
    """
    return sorted({found[0] if (found := _APP_FOLDER.match(path)) else path for path in paths})


def _standing(result: Result) -> str:
    """Word a rule's result for a comment."""
    said = {Result.FAIL: "open", Result.PASS: "passes", Result.NOT_APPLICABLE: "does not apply now"}
    return said.get(result, result)


def _own_accounts(profile: Mapping[str, Rule], facts: SiteFacts) -> Sequence[str]:
    """Return the host's accounts that are neither system accounts nor on the content's list."""
    names = keys.by_name()["allowed_accounts"].values
    patterns = [
        value for rule in profile.values() for n, value in rule.values.items() if n in names
    ]
    usual = re.compile("|".join(["^root$", *patterns]))
    return [a for a in facts.accounts if not usual.search(a) and a not in facts.system_accounts]


def _values(profile: Mapping[str, Rule]) -> str:
    """Make the commented `values` section, which lists the profile's values."""
    decided = {name for key in keys.by_name().values() for name in key.values}
    found: dict[str, str] = {}
    for rule in profile.values():
        for name, value in rule.assigned.items():
            is_needed = rules.placeholder_key(Site(), rule) == f"values.{name}"
            if name not in decided and (is_needed or len(value) <= _LONGEST_VALUE):
                note = f"needs your value: {rule.id}" if is_needed else rule.id
                found.setdefault(name, f"#  {name}: '{text.one_line(value)}'  # {note}\n")
    about = _comment(
        "Any value of the content. These are the profile's, each with a rule that uses it."
    )
    return f"{about}#values:\n{''.join(found[name] for name in sorted(found))}"


def _answers(profile: Mapping[str, Rule], results: Results) -> str:
    """Make the commented `answers` section, for the requirements that no scanner decides."""
    unchecked = (rule for rule in profile.values() if results[rule.id] in NO_VERDICT)
    titles = {stig_id: rule.title for rule in unchecked for stig_id in rule.stig_ids}
    decided = {i for r in profile.values() for i in r.stig_ids} - titles.keys()
    titles |= {i: one.about for i, one in manual_steps.reviews().items() if i not in decided}
    about = _comment(
        "Requirements that no scanner decides. The checklist shows what the host prints for each. "
        "A status is not_a_finding, not_applicable or open."
    )
    expires = date.today() + timedelta(days=365)
    entries = (
        f"#  - stig_id: {stig_id}  # {text.one_line(titles[stig_id])}\n"
        f"#    status:\n#    comment:\n#    reviewer:\n#    expires: {expires}\n"
        for stig_id in sorted(titles)
    )
    return f"{about}#answers:\n{''.join(entries)}"
