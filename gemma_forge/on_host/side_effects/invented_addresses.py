"""Find host names and addresses that a model has made up.

A name counts as made up if the fix wrote it and it appears nowhere else on the host or in the site
file.
"""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Collection, Iterator

from gemma_forge.on_host.daemons.common.reader import Line, places_of
from gemma_forge.on_host.side_effects.effect import Effect, EffectKind, is_shown
from gemma_forge.on_host.side_effects.of_files import FileEdit
from gemma_forge.on_host.system import commands
from gemma_forge.protocol.addresses import is_loopback

# Where a site's own names stand: its settings, and what DHCP has said.
_PLACES = ("/etc", "/run/NetworkManager", "/run/chrony-dhcp", "/var/lib/NetworkManager")
_ADDRESS = re.compile(
    r"(?<![\w.:-])(\d+(?:\.\d+){3}|[0-9a-fA-F]*:[0-9a-fA-F:]*:[0-9a-fA-F]+)(?![\w.-])"
)
_DOTTED = re.compile(r"(?:[\s=\"'@,]|://)((?:[a-z0-9-]+\.)+[a-z]{2,})(?![\w./=*-])", re.IGNORECASE)
_AFTER_A_KEYWORD = re.compile(
    r'^(?:server|pool|peer) ([\w-]+)(?: |$)|[ "]@@?([\w-]+)(?![\w.-])|target="([\w-]+)"'
)
_NO_DOMAINS = set(
    "conf cfg config so sh py pl log db gz rules pem crt key txt xml json yaml yml service socket "
    "target timer mount path slice bak new pmod type size filename".split()
)
_MOST_NAMES = 20


def effects(edits: Collection[FileEdit], sites_own: Collection[str] = ()) -> Iterator[Effect]:
    """Yield a side effect for each made-up name. `sites_own` are the site file's names."""
    brought = {name: line for edit in edits for line in edit.added for name in _names(line)}
    earlier = "\n".join([*sites_own, *(line.text for edit in edits for line in edit.old)])
    for name, line in list(brought.items())[:_MOST_NAMES]:
        if not _is_known(name, earlier, [edit.path for edit in edits]):
            what = name if is_shown(line.path) else "a host name or address"
            said = (
                f"brings {what} ({line.where}), which is neither on this host nor in the site file"
            )
            yield Effect(EffectKind.OUT_OF_SCOPE, said, line.where, places_of([line]))


def _names(line: Line) -> Iterator[str]:
    """Yield what looks like a host name or an address in a line."""
    for found in _ADDRESS.findall(line.text):
        try:
            address = ipaddress.ip_address(found)
        except ValueError:
            continue
        if not (is_loopback(found) or address.is_unspecified or found.startswith("255.")):
            yield found
    for found in _DOTTED.findall(line.text):
        is_sysctl = os.path.exists(f"/proc/sys/{found.replace('.', '/')}")
        if found.rpartition(".")[2].lower() not in _NO_DOMAINS and not is_sysctl:
            yield found
    yield from filter(None, map("".join, _AFTER_A_KEYWORD.findall(line.text)))


def _is_known(name: str, earlier: str, changed: Collection[str]) -> bool:
    """Tell whether the host had the name already. Comments hold examples, so they do not count."""
    whole = rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)"
    live = [commands.run(["ip", kind]).stdout for kind in ("address", "route")]
    if re.search(whole, "\n".join([earlier, os.uname().nodename, *live]), re.IGNORECASE):
        return True
    found = commands.run(
        ["grep", "-rliIsPZ", "--devices=skip", "-e", rf"^(?!\s*;)[^#]*{whole}", *_PLACES]
    )
    return bool(set(found.stdout.split("\0")) - {"", *changed})
