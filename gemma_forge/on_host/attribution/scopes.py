"""Say which part of the host a service, a program or a kernel setting can change.

A change counts as a fix's only if it lies in the scope of something that the fix was doing.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Mapping

from gemma_forge.on_host.probes import programs
from gemma_forge.on_host.system import files

# A scope maps each part of the host's state to shell patterns for the keys that it includes.
# The part "files" lists files and folders instead.
Scope = dict[str, list[str]]

ALL = ["*"]
EVERYTHING: Scope = {
    "files": ["/"],
    **dict.fromkeys(("packages", "units", "sysctls", "mounts", "firewall", "network"), ALL),
    **dict.fromkeys(("shutdown", "audit"), ALL),
}
UNIT_FILES: Scope = {
    "files": ["/etc/systemd/system", "/etc/systemd/system.control", "/run/systemd/system"]
}
FIREWALLD_FILES: Scope = {"files": ["/etc/firewalld"]}
_FORWARDING = ["/proc/sys/net/*/conf/*/forwarding", "/proc/sys/net/ipv4/ip_forward"]
_FORWARDING += ["/proc/sys/net/ipv4/conf/all/accept_redirects"]
HOST_NAME = "/proc/sys/kernel/hostname"
_ACCOUNTS = ("passwd", "shadow", "group", "gshadow", "subuid", "subgid")
_LONGEST_SCRIPT = 1 << 16

# Each pattern gives its scope to an order that mentions it: in a unit's name or commands, in a
# D-Bus object's path, or in a socket's address.
_BY_WORD: dict[str, Scope] = {
    r"firewall(d|-cmd)": {**FIREWALLD_FILES, "firewall": ["*firewalld*"], "sysctls": _FORWARDING},
    r"\bnft|\bip6?tables|FirewallD1\.direct": {"firewall": ALL},
    r"NetworkManager|\bnmcli\b|\bif(up|down)\b": {
        "files": [
            *("/etc/NetworkManager", "/etc/sysconfig/network-scripts"),
            *("/etc/resolv.conf", "/etc/hostname"),
        ],
        "network": ALL,
        "sysctls": ["/proc/sys/net/*/conf/*/*", HOST_NAME],
    },
    r"\bip +(-\S+ +)*(link|addr|route)": {"network": ALL},
    r"sysctl|/proc/sys/|setenforce": {"sysctls": ALL},
    r"\btuned": {"sysctls": ALL, "files": ["/etc/tuned", "/etc/modprobe.d/tuned.conf"]},
    r"\b(u?|re|auto)mount\b|\.target\b": {"mounts": ALL},
    r"audit|augenrules": {"audit": ALL, "files": ["/etc/audit"]},
    r"\b(rpm|dnf|yum)\b": {"packages": ALL},
    r"\bsystemctl\b|timedate1": {**UNIT_FILES, "units": ALL},
    r"sysusers|\b(user|group)(add|mod|del)\b|\b(ch|g)?passwd\b|\bchage\b": {
        "files": [f"/etc/{name}{backup}" for name in _ACCOUNTS for backup in ("", "-")]
    },
    r"hostname(1|ctl)": {"sysctls": [HOST_NAME], "files": ["/etc/hostname", "/etc/machine-info"]},
    r"timedate(1|ctl)": {"files": ["/etc/localtime", "/etc/adjtime"]},
    r"locale(1|ctl)": {"files": ["/etc/locale.conf", "/etc/vconsole.conf", "/etc/X11"]},
    r"login1|user-sessions|\bshutdown\b": {"shutdown": ALL, "files": ["/run/nologin"]},
    r"PGSQL|postgres|psql|^port 5432$": {"files": ["/var/lib/pgsql", "/etc/postgresql"]},
    r"tmpfiles": {"files": ["/"]},
    r"postfix|sendmail": {"files": ["/etc/aliases.db"]},
}
# A write to a setting on the left makes the kernel change those on the right, which may use the
# groups that were matched.
_RELATED_SYSCTLS = {
    r"(/proc/sys/net/\w+/conf)/(?:all|default)/(\w+)": [r"\1/*/\2"],
    r"/proc/sys/net/.*(?:/forwarding|/ip_forward)": _FORWARDING,
    r"(/proc/sys/vm/(?:dirty|overcommit))_\w+": [r"\1_*"],
    r"/proc/sys/net/(?:netfilter/)?(nf_conntrack_max)": [
        r"/proc/sys/net/\1",
        r"/proc/sys/net/*/\1",
    ],
}


def joined(scopes: Iterable[Scope]) -> Scope:
    """Return the union of these scopes."""
    whole: Scope = {}
    for scope in scopes:
        for part, patterns in scope.items():
            whole[part] = sorted({*whole.get(part, ()), *patterns})
    return whole


def includes(scope: Scope, part: str, key: str) -> bool:
    """Tell whether this key of one part of the state lies in the scope."""
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in scope.get(part, ()))


def of_words(text: str) -> Scope:
    """Return the scope of the services and programs that a text names."""
    return joined(scope for words, scope in _BY_WORD.items() if re.search(words, text, re.I))


def of_commands(words: Iterable[str]) -> Scope:
    """Return the scope of command lines, of the site's scripts in them, and of files they name."""
    text = " ".join(words)
    text = "\n".join([text, *map(_own_script, set(re.findall(r"/[\w./@+-]+", text)))])
    named = sorted({os.path.realpath(path) for path in re.findall(r"/etc/[\w./@+-]+", text)})
    return joined([of_words(text), {"files": named}])


def of_own_settings(unit: str) -> Scope:
    """Return the scope of the unit's own place in /etc, such as /etc/ssh for sshd.service."""
    stems = {name: name.partition(".")[0] for name in os.listdir("/etc")}
    own = [name for name, stem in stems.items() if len(stem) > 2 and unit.startswith(stem)]
    return {"files": [f"/etc/{name}" for name in own if name != "systemd"]}


def of_keys(keys: Mapping[str, Iterable[str]]) -> Scope:
    """Return the scope that holds exactly these keys, which are given by part."""
    return {part: list(map(glob.escape, keys[part])) for part in keys if keys[part]}


def of_sysctl(path: str) -> Scope:
    """Return the scope of a write to a kernel setting: it, and those that change with it."""
    patterns = [glob.escape(path)]
    for kind, related in _RELATED_SYSCTLS.items():
        if found := re.fullmatch(kind, path):
            patterns += map(found.expand, related)
    return {"sysctls": patterns}


def _own_script(path: str) -> str:
    """Read a script that is not part of the system. Return nothing for any other file."""
    if programs.is_system(path) or not os.path.isfile(path):
        return ""
    may_run = os.access(path, os.X_OK) or path.endswith((".sh", ".py"))
    text = files.text_of(path) if may_run and os.path.getsize(path) < _LONGEST_SCRIPT else ""
    return "" if "\0" in text else text
