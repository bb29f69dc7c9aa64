"""Remove a change's work from the firewall, while others may go on adding rules to it.

The wanted rules are worked out again from each fresh reading, so that the others' rules stay. An
earlier reading is written back only after a step of the restore has emptied the firewall.
"""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator

from gemma_forge.on_host.attribution.runtime import TargetState
from gemma_forge.on_host.system import firewall, units
from gemma_forge.on_host.system.commands import run
from gemma_forge.on_host.system.firewall import FIREWALLD, ZONES, Item

_FIREWALLD_UNIT = "firewalld.service"
_FLUSHING_UNITS = {"nftables.service", "iptables.service", "ip6tables.service"}
UNITS = {_FIREWALLD_UNIT, *_FLUSHING_UNITS}
_NEED_A_RELOAD = ("default", "target", "panic")
_HANDLE = re.compile(r" # handle (\d+)$", re.MULTILINE)


def drop_new_tables(target: TargetState) -> None:
    """Delete the nftables tables that the fixes made."""
    now = firewall.read()
    wanted = target.part("firewall", now)
    for name in set(firewall.different(wanted, now)) - {*wanted, ZONES}:
        if name.startswith(f"{FIREWALLD}_policy"):
            run(["firewall-cmd", "--panic-off"])
        run(["nft", "delete", "table", *name.split()])


def restore(target: TargetState) -> None:
    """Bring the tables and firewalld's running zones to the target's state."""
    drop_new_tables(target)
    now = firewall.read()
    wanted = target.part("firewall", now)
    wrong = set(firewall.different(wanted, now)) & wanted.keys()
    for name in wrong - {FIREWALLD, ZONES}:
        _restore_table(target, name)
    if wrong & {FIREWALLD, ZONES}:
        _edit_zones(_zones(now) - _zones(wanted), _zones(wanted) - _zones(now))
        if {FIREWALLD, ZONES}.intersection(firewall.different(wanted, firewall.read())):
            run(["firewall-cmd", "--panic-off"])
            with sparing(target, reloaded=[_FIREWALLD_UNIT]):
                run(["firewall-cmd", "--reload"])


@contextlib.contextmanager
def sparing(target: TargetState, reloaded: Collection[str] = ()) -> Iterator[None]:
    """Keep the firewall's rules across a block that may start, stop or reload one of its units.

    nftables.service flushes every table, and firewalld forgets what was never made permanent. So
    the rules are read before the block, and written again after it if one of those units has moved.
    `reloaded` names the units that the block reloads, because a reload leaves no sign.
    """
    starts = {unit: units.start_time(unit) for unit in UNITS}
    # Asking firewalld is slow. This first reading caches its answer, so that the second is quick
    # and as late as possible.
    firewall.read()
    wanted = target.part("firewall", firewall.read())
    try:
        yield
    finally:
        moved = {
            unit for unit in UNITS if unit in reloaded or starts[unit] != units.start_time(unit)
        }
        if moved & _FLUSHING_UNITS:
            _restore_flushed_tables(target, wanted)
        if moved and ZONES in wanted and units.is_active(_FIREWALLD_UNIT):
            _restore_reloaded_zones(_zones(wanted))


def _restore_flushed_tables(target: TargetState, wanted: dict[str, str]) -> None:
    for name in set(firewall.different(wanted, firewall.tables())) & wanted.keys():
        if name not in (FIREWALLD, ZONES):
            is_back = _nft(_rewriting(name, wanted[name]))
            target.settle_table(name, owed=None if is_back else wanted[name])


def _restore_reloaded_zones(wanted: set[Item]) -> None:
    run(["firewall-cmd", "--state"])  # it answers once a reload has ended
    if FIREWALLD not in firewall.tables():
        run(["firewall-cmd", "--reload"])
    firewall.listing.cache_clear()
    now = _zones(firewall.read())
    # Only permanent entries can have come from the reload. Any other is someone's new one, and
    # stays.
    if extra := now - wanted:
        saved = run(["firewall-cmd", "--permanent", "--list-all-zones"]).stdout
        extra &= set(firewall.parse_zones(saved))
    _edit_zones(extra, wanted - now)


def _zones(reading: dict[str, str]) -> set[Item]:
    return firewall.items(reading.get(ZONES, ""))


def _edit_zones(remove: set[Item], add: set[Item]) -> None:
    for verb, items in (("remove", remove), ("add", add)):
        for zone, option, value in sorted(items):
            if option not in _NEED_A_RELOAD:
                run(["firewall-cmd", f"--zone={zone}", f"--{verb}-{option}={value}"])


def _restore_table(target: TargetState, name: str) -> None:
    """Bring one table to the target's state.

    Single rules are edited where that is enough, because rewriting the table loses any rule that
    arrives meanwhile.
    """
    listed = run(["nft", "--stateless", "--handle", "list", "table", *name.split()]).stdout.strip()
    now = {name: _HANDLE.sub("", listed)} if listed else {}
    if wanted := target.part("firewall", now).get(name):
        edits = rule_edits(name, listed, wanted)
        if (edits and _nft(edits)) or _nft(_rewriting(name, wanted)):
            target.settle_table(name)


def rule_edits(table: str, listed: str, wanted: str) -> list[str]:
    """Return the commands that turn a listing with handles into the `wanted` table.

    There are none if more than rules differ.
    """
    (frame, chains), (wanted_frame, wanted_chains) = _parse(listed), _parse(wanted)
    if frame != wanted_frame:
        return []
    adding, deleting = [], []
    for chain, lines in chains.items():
        handles = [handle for line in lines for handle in _HANDLE.findall(line)]
        if len(handles) != len(lines):
            return []
        rules, place = wanted_chains[chain], f"rule {table} {chain}"
        matcher = difflib.SequenceMatcher(None, [_HANDLE.sub("", x) for x in lines], rules, False)
        for kind, start, end, first, last in matcher.get_opcodes():
            if kind != "equal":
                how = f"insert {place} position {handles[end]}" if handles[end:] else f"add {place}"
                adding += [f"{how} {rule}" for rule in rules[first:last]]
                deleting += [f"delete {place} handle {handle}" for handle in handles[start:end]]
    return adding + deleting


def _parse(table: str) -> tuple[list[str], dict[str, list[str]]]:
    """Split a table into its rules, by chain, and all its other lines."""
    frame: list[str] = []
    chains: dict[str, list[str]] = {}
    rules = None
    for line in table.splitlines():
        if not line.startswith("\t\t"):
            rules = chains.setdefault(line.split()[1], []) if line.startswith("\tchain ") else None
        elif rules is not None and not line.startswith(("\t\ttype ", "\t\tcomment ")):
            rules.append(line.strip())
            continue
        frame.append(_HANDLE.sub("", line))
    return frame, chains


def _rewriting(name: str, table: str) -> list[str]:
    """Return the commands that replace a table, whether or not it exists."""
    return [f"table {name}", f"delete table {name}", table]


def _nft(commands: list[str]) -> bool:
    """Carry the commands out, all or none."""
    return run(["nft", "; ".join(commands)]).status == 0
