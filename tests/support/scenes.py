"""Records of hosts in the states that every page must show. Real commands make them in memory.

Each builder adds its host to the record in FORGE_STATE_DIR, and returns the `Site`. Only the site
that was built last can run further commands on its host.
"""

from datetime import date, timedelta

from gemma_forge.protocol.results import Result
from tests.support.machine import sound
from tests.support.site import Site, waive

# A rule with `ssh` in its name is CAT I, and the others are CAT III.
RULES = ("ssh_root", "ssh_empty", "banner", "umask", "kernel", "mounts", "partition")
STIG_IDS = {rule: f"RHEL-09-{number:06}" for number, rule in enumerate(RULES)}
UNITS_DOWN = ["billing.service", "reports.service"]


def host(monkeypatch, name, **fixes):
    """A host that no run has seen. It fails the rules in `fixes`, and passes the others."""
    site = Site(monkeypatch, sound(*RULES) | fixes, STIG_IDS, reboot=["kernel"], host_id=name)
    site.machine.name = name
    site.machine.state["results"] |= {rule: Result.PASS for rule in RULES if rule not in fixes}
    monkeypatch.setenv("FORGE_TARGET", f"admin@{name}")
    return site


def hardened_host(monkeypatch, name="web1"):
    """Three findings were fixed, and nothing is open."""
    site = host(monkeypatch, name, **sound("ssh_root", "banner", "umask"))
    site.run()
    return site


def host_with_units_down(monkeypatch, name="web1"):
    """`UNITS_DOWN` have not come back from the run's reboot. `partition` has no fix."""
    site = host(monkeypatch, name, **sound("banner"), kernel="atboot:kernel", partition=None)
    site.machine.down_after_reboot = UNITS_DOWN
    site.run("--allow-reboot")
    return site


def crashed_run(monkeypatch, name="web1"):
    """The controller died while change 1, of `banner` and `umask`, was open."""
    site = host(monkeypatch, name, **sound("banner", "umask"))
    assert site.crash(at=2) is None
    return site


def pending_reboot(monkeypatch, name="web1"):
    """`banner` is fixed, and the fix of `kernel` waits for a reboot."""
    site = host(monkeypatch, name, **sound("banner"), kernel="atboot:kernel")
    site.run()
    return site


def fix_taken_back_after_reboot(monkeypatch, name="web1"):
    """The fix of `mounts` was kept in a batch, broke the app at the reboot, and was taken back."""
    fixes = sound("banner", "umask") | {"mounts": "pass:mounts late", "kernel": "atboot:kernel"}
    monkeypatch.setattr("gemma_forge.engine.prober.WARM_UP_SECONDS", 0)
    site = host(monkeypatch, name, **fixes)
    site.run("--allow-reboot")
    return site


def drifted_host(monkeypatch, name="web1"):
    """It was hardened, and a later scan finds that `umask` fails again."""
    site = hardened_host(monkeypatch, name)
    site.machine.state["results"]["umask"] = Result.FAIL
    site.command("drift")
    return site


def fleet_whose_hosts_differ(monkeypatch):
    """Six hosts, by name. The waiver of `partition` on db1 ends in ten days."""
    waive(monkeypatch, {"rule": "partition", "hosts": ["db1"], "expires": _in_days(10)})
    db1 = host(monkeypatch, "db1", **sound("banner"), ssh_root=None, ssh_empty=None, partition=None)
    db1.run()
    return {
        "db1": db1,
        "web1": hardened_host(monkeypatch, "web1"),
        "web2": drifted_host(monkeypatch, "web2"),
        "app1": pending_reboot(monkeypatch, "app1"),
        "app2": crashed_run(monkeypatch, "app2"),
        "mail1": host_with_units_down(monkeypatch, "mail1"),
    }


def _in_days(days):
    return str(date.today() + timedelta(days))
