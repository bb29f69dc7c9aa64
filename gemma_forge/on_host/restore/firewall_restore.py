"""Take some changes out of the firewall, while others go on adding rules to it.

What is wanted is worked out anew from each reading. An earlier reading is put back only after a
step of the restore that empties the firewall.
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


def drop_new_tables(goal: TargetState) -> None:
    now = firewall.read()
    wanted = goal.part("firewall", now)
    for name in set(firewall.different(wanted, now)) - {*wanted, ZONES}:
        if name.startswith(f"{FIREWALLD}_policy"):
            run(["firewall-cmd", "--panic-off"])
        run(["nft", "delete", "table", *name.split()])


def restore(goal: TargetState) -> None:
    drop_new_tables(goal)
    now = firewall.read()
    wanted = goal.part("firewall", now)
    wrong = set(firewall.different(wanted, now)) & wanted.keys()
    for name in wrong - {FIREWALLD, ZONES}:
        _restore_table(goal, name)
    if wrong & {FIREWALLD, ZONES}:
        _edit_zones(_zones(now) - _zones(wanted), _zones(wanted) - _zones(now))
        if {FIREWALLD, ZONES}.intersection(firewall.different(wanted, firewall.read())):
            run(["firewall-cmd", "--panic-off"])
            with sparing(goal, reloaded=[_FIREWALLD_UNIT]):
                run(["firewall-cmd", "--reload"])


@contextlib.contextmanager
def sparing(goal: TargetState, reloaded: Collection[str] = ()) -> Iterator[None]:
    """Put back what a step wipes out, if it starts, stops or reloads one of the firewall's units.

    nftables.service flushes every table, and firewalld forgets what was never made permanent.
    """
    starts = {unit: units.start_time(unit) for unit in UNITS}
    firewall.read()  # asking firewalld is slow; the next reading has its answer at hand
    wanted = goal.part("firewall", firewall.read())
    try:
        yield
    finally:
        moved = {
            unit for unit in UNITS if unit in reloaded or starts[unit] != units.start_time(unit)
        }
        if moved & _FLUSHING_UNITS:
            _put_tables_back(goal, wanted)
        if moved and ZONES in wanted and units.is_active(_FIREWALLD_UNIT):
            _put_zones_back(_zones(wanted))


def _put_tables_back(goal: TargetState, wanted: dict[str, str]) -> None:
    for name in set(firewall.different(wanted, firewall.tables())) & wanted.keys():
        if name not in (FIREWALLD, ZONES):
            is_back = _nft(_rewriting(name, wanted[name]))
            goal.settle_table(name, owed=None if is_back else wanted[name])


def _put_zones_back(wanted: set[Item]) -> None:
    run(["firewall-cmd", "--state"])  # it answers once a reload has ended
    if FIREWALLD not in firewall.tables():
        run(["firewall-cmd", "--reload"])
    firewall.listing.cache_clear()
    now = _zones(firewall.read())
    if extra := now - wanted:  # the step loaded only permanent ones; the others are new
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


def _restore_table(goal: TargetState, name: str) -> None:
    """Edit single rules where that is enough, since rewriting loses what arrives meanwhile."""
    listed = run(["nft", "--stateless", "--handle", "list", "table", *name.split()]).stdout.strip()
    now = {name: _HANDLE.sub("", listed)} if listed else {}
    if wanted := goal.part("firewall", now).get(name):
        edits = rule_edits(name, listed, wanted)
        if (edits and _nft(edits)) or _nft(_rewriting(name, wanted)):
            goal.settle_table(name)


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
    return [f"table {name}", f"delete table {name}", table]


def _nft(commands: list[str]) -> bool:
    """Carry the commands out, all or none."""
    return run(["nft", "; ".join(commands)]).status == 0
