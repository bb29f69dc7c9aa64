"""Would the host come back from a reboot as reachable as it is now?"""

from __future__ import annotations

import functools
import glob
import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence

from gemma_forge.on_host.boot import entries
from gemma_forge.on_host.daemons.audit import loading_faults
from gemma_forge.on_host.daemons.reader import Source
from gemma_forge.on_host.daemons.systemd import broken_sysctl_files
from gemma_forge.on_host.probes import selinux
from gemma_forge.on_host.system import current_boot, files, firewall, mounts, processes, units
from gemma_forge.on_host.system.commands import PATH, run
from gemma_forge.on_host.system.firewall import Item
from gemma_forge.protocol.addresses import is_loopback

LEAST_FREE_BYTES = 50 << 20
_RPCBIND_PORT, _RPCBIND_PROGRAM = 111, "100000"
# Options that are in fstab and never in the kernel's list.
_FSTAB_OPTIONS = re.compile(
    r"defaults|(no)?(auto|dev|exec|suid|users?|atime|diratime|relatime|acl|discard|quota)|r[ow]"
    r"|nofail|_netdev|a?sync|r?bind|strictatime|lazytime|user_xattr|x-.*|.*=.*"
)


def faults(open_ports: Sequence[str] | None = None) -> list[str]:
    """With the site's `open_ports`, other listeners may be cut off."""
    found = [*_mount_faults(), *_firewall_faults(open_ports), *_network_faults(), *_space_faults()]
    found += [f"systemd-sysctl would fail on a line of {path}" for path in broken_sysctl_files()]
    found += [*entries.faults(entries.BOOT, _uuid_of(entries.BOOT)), *selinux.boot_faults()]
    found += [*loading_faults(Source()), *_auditd_faults(), *_fapolicyd_faults()]
    target = run(["systemctl", "get-default"]).stdout.strip()
    if target not in ("multi-user.target", "graphical.target"):
        found.append(f"the host boots into {target}")
    if current_boot.shutdown_is_scheduled():
        found.append("a shutdown is scheduled")
    timers = map(os.path.basename, glob.glob("/run/systemd/transient/*.timer"))
    found += [f"{name} would run a command later" for name in timers if not units.is_fleeting(name)]
    return found


def _mount_faults() -> Iterator[str]:
    live = {row[1]: row for row in map(str.split, files.text_of("/proc/self/mounts").splitlines())}
    rows = [line.split("#")[0].split() for line in files.text_of("/etc/fstab").splitlines()]
    for row in filter(None, rows):
        if len(row) < 3 or not all(map(str.isdigit, row[4:])):
            yield f"fstab has a malformed line for {row[:2][-1]}"
            continue
        source, point, kind, options = (*row, "defaults")[:4]
        now = live.get(point.rstrip("/") or "/")
        if {"noauto", "nofail"} & set(options.split(",")) or kind == "swap":
            continue
        if not now:
            if kind != "tmpfs" or not os.path.isdir(point) or _tmpfs_rejects(options, point):
                yield f"fstab requires {point}, which is not mounted now"
            continue
        if kind not in (now[2], "auto", "none", now[2].rstrip("4")):
            yield f"fstab lists {point} as {kind}, but it is {now[2]}"
        if re.match(r"/dev/|[A-Z]+=", source) and not os.path.exists(mounts.device(source)):
            yield f"fstab mounts {point} from {source}, which does not exist"
        for option in set(options.split(",")) - set(now[3].split(",")):
            if option and not _FSTAB_OPTIONS.fullmatch(option):
                yield f"fstab gives {point} the unknown option {option}"
        if kind == "tmpfs" and _tmpfs_rejects(options, point):
            yield f"mount rejects the options that fstab gives {point}"
        if "ro" in options.split(",") and now[3].startswith("rw"):
            yield f"fstab makes {point} read-only"
    listed = {row[1].rstrip("/") for row in rows if len(row) > 1}
    for point in mounts.read().keys() & live.keys() - listed - {"/"}:
        if live[point][2] in mounts.DISKS:
            yield f"{point} is mounted, but not in fstab"


@functools.cache
def _tmpfs_rejects(options: str, point: str) -> bool:
    """A new one is mounted where nobody sees it. A disk has no such harmless trial."""

    def fails(*more: str) -> bool:
        return bool(
            run(["unshare", "--mount", "mount", "-t", "tmpfs", *more, "tmpfs", point]).status
        )

    return fails("-o", options) and not fails()


def _uuid_of(folder: str) -> str:
    return run(["findmnt", "--noheadings", "--output", "UUID", "--target", folder]).stdout.strip()


def _firewall_faults(open_ports: Sequence[str] | None) -> Iterator[str]:
    """Ports that are open now and would be closed. The outside probes judge what is closed now."""
    enabled = run(["systemctl", "is-enabled", "firewalld"]).stdout.strip() == "enabled"
    now = firewall.items(firewall.read().get(firewall.ZONES, ""))
    if not (enabled or now) or not shutil.which("firewall-offline-cmd", path=PATH):
        return
    paths = glob.glob("/etc/firewalld/**", recursive=True)
    version = tuple(files.signature(os.lstat(path)) for path in paths)
    later = firewall.items(firewall.listing("firewall-offline-cmd", version))
    if not later:
        yield "firewalld rejects its permanent configuration"
        return
    # NetworkManager, not firewalld, remembers that a device is in another zone than the default.
    later |= {
        item for item in now if item[1] == "interface" and (item[0], "default", "yes") not in now
    }
    for port in sorted(_listening_ports()):
        if open_ports is not None and not any(_is_about("port", p, port) for p in open_ports):
            continue
        if (not now or admits(now, port)) and not admits(later, port):
            yield f"port {port}/tcp is open now, but not in the permanent firewall zone"


def _listening_ports() -> set[int]:
    rows = run(["ss", "--listening", "--tcp", "--numeric", "--no-header"]).stdout.splitlines()
    addresses = (row.split()[3].rpartition(":") for row in rows)
    ports = {int(port) for host, _, port in addresses if not is_loopback(host)}
    return ports - {_RPCBIND_PORT} if _RPCBIND_PORT in ports and _rpcbind_is_idle() else ports


def _rpcbind_is_idle() -> bool:
    """It outlasts nfs-utils, and then directs its clients to no program but itself."""
    if not units.is_active("rpcbind.service"):
        return not run(["systemctl", "is-active", "rpcbind.socket"]).status  # nobody has called
    listed = run(["rpcinfo", "-s"], 10).stdout
    return set(re.findall(r"^\s*(\d+)\s", listed, re.MULTILINE)) == {_RPCBIND_PROGRAM}


def admits(items: set[Item], port: int) -> bool:
    bound = {zone for zone, option, _ in items if option == "interface"}
    zones = bound or {zone for zone, option, _ in items if option == "default"}
    zones |= {zone for zone, option, _ in items if option == "source"}
    verdicts = [
        option != "rich-rule" or "accept" in value
        for zone, option, value in items
        if zone in zones and _is_about(option, value, port)
    ]
    return bool(verdicts) and all(verdicts)


def _is_about(option: str, value: str, port: int) -> bool:
    if option == "rich-rule":
        named = re.findall(r'\b(service|port) (?:name|port)="([^"]+)"', value)
        general = "source" not in value or "accept" in value  # a ban on one address is no outage
        return general and any(
            _is_about(o, f"{v}/tcp" if o == "port" else v, port) for o, v in named
        )
    if option == "service":
        folders = ("/etc/firewalld", "/usr/lib/firewalld")
        texts = (files.text_of(f"{folder}/services/{value}.xml") for folder in folders)
        tags = re.findall(r'<port [^>]*"tcp"[^>]*>', next(filter(None, texts), ""))
        ports = re.findall(r'port="([\d-]+)"', "".join(tags))
        return any(_is_about("port", f"{numbers}/tcp", port) for numbers in ports)
    if option == "port" and (span := re.fullmatch(r"(\d+)(?:-(\d+))?/tcp", value)):
        return int(span[1]) <= port <= int(span[2] or span[1])
    return (option, value) in (("target", "ACCEPT"), ("protocol", "tcp"))


def _network_faults() -> Iterator[str]:
    """Read from the files, which NetworkManager has not seen yet."""
    listing = run(["nmcli", "--terse", "--fields", "FILENAME", "connection", "show", "--active"])
    for path in (line for line in listing.stdout.splitlines() if line.startswith("/etc/")):
        profile = files.text_of(path)
        if not profile or re.search(r"^(autoconnect=false|ONBOOT=\"?no)", profile, re.MULTILINE):
            yield f"the network profile {os.path.basename(path)} would not come up"


def _space_faults() -> Iterator[str]:
    for point, stack in mounts.read().items():
        writable_disk = stack[-1].split()[0] in mounts.DISKS and " rw" in stack[-1]
        if (
            writable_disk
            and os.path.isdir(point)
            and shutil.disk_usage(point).free < LEAST_FREE_BYTES
        ):
            yield f"{point} is full"


def _auditd_faults() -> Iterator[str]:
    lines = re.findall(r"^(\w+)\s*=\s*(\S+)", files.text_of("/etc/audit/auditd.conf"), re.M)
    settings = {name: value.lower() for name, value in lines}
    folder = os.path.dirname(dict(lines).get("log_file", "/var/log/audit/audit.log"))
    if not os.path.isdir(folder):
        return
    disk, limits = shutil.disk_usage(folder), {"disk_full": LEAST_FREE_BYTES / 1.5}
    for name in ("space_left", "admin_space_left"):
        if limit := re.fullmatch(r"(\d+)(%?)", settings.get(name, "")):
            limits[name] = int(limit[1]) * (disk.total / 100 if limit[2] else 1 << 20)
    for name, size in limits.items():
        if settings.get(f"{name}_action") in ("single", "halt") and disk.free < 1.5 * size:
            yield f"auditd would soon stop the host: {folder} is near its {name}"
    if limits.get("admin_space_left", 0) >= limits.get("space_left", math.inf):
        yield "auditd would not start, since its admin_space_left is not below its space_left"


def _fapolicyd_faults() -> Iterator[str]:
    """Only the rules that it has loaded can be tried."""
    if not glob.glob("/etc/systemd/system/*.wants/fapolicyd.service"):
        return
    if not processes.pids_of("fapolicyd"):
        yield "fapolicyd would start and does not run now, so what it would deny is untested"
    elif "Rules have changed" in run(["fagenrules", "--check"]).stdout:
        yield "fapolicyd has not loaded its new rules, so what they would deny is untested"
