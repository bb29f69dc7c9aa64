"""Read the firewall: the kernel's tables, and firewalld's zones. Changes nothing."""

from __future__ import annotations

import functools
import re
import time

from gemma_forge.on_host.system import compare, units
from gemma_forge.on_host.system.commands import run

FIREWALLD = "inet firewalld"  # the name of firewalld's own table
ZONES = "firewalld zones"
FOREIGN = "another program's"
# Kubernetes, Docker, Podman, libvirt, Calico and fail2ban change their tables all the time.
_MANAGED = re.compile(r"KUBE-|DOCKER|NETAVARK|netavark|LIBVIRT|libvirt|cali-|f2b")
_LISTS = ("interfaces", "sources", "services", "ports", "protocols", "source-ports")

Item = tuple[str, str, str]  # a zone, the name of a firewall-cmd option, and a value


def tables() -> dict[str, str]:
    """Return the text of each of the kernel's nftables tables, by family and name."""
    return parse_tables(run(["nft", "--stateless", "list", "ruleset"]).stdout)


def parse_tables(ruleset: str) -> dict[str, str]:
    """Split the output of `nft list ruleset`. A table that another program manages is `FOREIGN`."""
    return {
        table[1]: FOREIGN if _MANAGED.search(table[0]) else table[0]
        for table in re.finditer(r"^table (\S+ \S+) \{.*?^\}$", ruleset, re.MULTILINE | re.DOTALL)
    }


def read() -> dict[str, str]:
    """Return the kernel's tables, and under `ZONES` the zones of firewalld if it runs."""
    found = tables()
    if FIREWALLD in found:
        # firewalld builds the same rules in another order each time.
        found[FIREWALLD] = "\n".join(sorted(found[FIREWALLD].splitlines()))
        found[ZONES] = listing("firewall-cmd", found[FIREWALLD])
    elif units.is_active("firewalld.service"):
        # Without nft, or with firewalld's iptables back end, no table shows that the zones have
        # changed. So firewalld is asked each time.
        panic = run(["firewall-cmd", "--query-panic"]).stdout.strip()
        found[ZONES] = f"{listing('firewall-cmd', time.monotonic())}\n\tpanic\t{panic}".strip("\n")
    return found


def different(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """List the tables that differ between two readings, without those of other programs."""
    names = compare.different(before, after)
    return [name for name in names if FOREIGN not in (before.get(name), after.get(name))]


@functools.lru_cache(maxsize=4)
def listing(program: str, version: object) -> str:
    """Return the zones' settings as text, with a sorted line for each `Item`.

    `program` is firewall-cmd for the running settings, or firewall-offline-cmd for the permanent
    ones. It takes a second to answer, so it is asked once for each `version` of the rules.
    """
    default = run([program, "--get-default-zone"]).stdout.strip()
    items = [(default, "default", "yes"), *parse_zones(run([program, "--list-all-zones"]).stdout)]
    return "\n".join(sorted(map("\t".join, items))) if default else ""


def items(listed: str) -> set[Item]:
    """Turn the text of `listing` back into its items."""
    rows = (line.split("\t", 2) for line in listed.splitlines())
    return {(zone, option, value) for zone, option, value in rows}


def parse_zones(zones: str) -> list[Item]:
    """Parse the output of `firewall-cmd --list-all-zones`."""
    found: list[Item] = []
    zone = ""
    for line in filter(str.strip, zones.splitlines()):
        name, _, values = line.strip().partition(":")
        if not line[0].isspace():
            zone = line.split()[0]
        elif line.strip().startswith("rule "):
            found.append((zone, "rich-rule", line.strip()))
        elif name in (*_LISTS, "target"):
            found += [(zone, name.removesuffix("s"), value) for value in values.split()]
    return found
