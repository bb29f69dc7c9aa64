"""Nothing that runs in a twin reaches its host, and a twin leaves nothing behind.

The lab is the host. Each job is for the 30th of February, so that only a twin ever runs it.
"""

import signal
import subprocess
from pathlib import Path
from shlex import quote

import pytest

from gemma_forge.engine.rehearsal import rehearsal
from gemma_forge.protocol.messages.twin import HOST_STATE, TwinSettings
from gemma_forge.remote import twins
from tests.support.cli import forge, start
from tests.support.lab import SQL, wait_for
from tests.support.twins import claimed_host, printed_in

pytestmark = pytest.mark.lab

SUPPORT = Path(__file__).parents[1] / "support"
JOBS = "/opt/jobs"
GUEST, GATEWAY, PORT = "192.0.2.2", "192.0.2.1", 9099
RULE = "sshd_disable_root_login"
LOGIN = "the SSH login of admin (with an ecdsa key in /home/admin/.ssh/authorized_keys)"
INSERT = "\"INSERT INTO assets (name) VALUES ('twin')\""
SEND = (
    "python3 -c 'import socket as s; "
    's.socket(s.AF_UNIX, s.SOCK_DGRAM).sendto(b"{words}\\n", "{address}")\''
)
FAILS = "ends with status"
# By name: a job's script, and words of the reason why it is uncovered. A job without a reason
# works, on the twin's own files, services and network.
ERRANDS = {
    "reboot": ("reboot", "shuts the twin down"),
    "poweroff": ("poweroff", "shuts the twin down"),
    "hang": ("sleep 600", "does not end within 8 s"),
    "database socket": (f"{SQL} {INSERT}", None),
    "database port": (f"PGPASSWORD=clerk psql -h 127.0.0.1 -U clerk mission -c {INSERT}", None),
    "fifo": (f"timeout 0.5 tee {JOBS}/fifo <<< twin", f"{FAILS} 124"),
    "socket file": (SEND.format(words="twin", address=f"{JOBS}/socket"), "refused"),
    "abstract socket": (SEND.format(words="twin", address=r"\0listener"), "refused"),
    "write": ("echo '# twin' | tee -a /etc/hosts /opt/new /dev/shm/twin /run/twin-job", None),
    "delete": ("rm -r /etc/issue /srv/orders/order-1.json /usr/share/nginx", None),
    "mount": ("mount -t tmpfs none /opt", FAILS),
    "remount": ("mount -o remount,ro /", FAILS),
    "network sysctl": ("sysctl -w net.ipv4.ip_forward=1 || true", None),
    "kernel sysctl": ("echo 7 > /proc/sys/user/max_user_namespaces", "Read-only"),
    "sysctl after a remount": (
        "mount -o remount,rw /proc/sys || true; echo 7 > /proc/sys/user/max_user_namespaces",
        "Read-only",
    ),
    "clock": ('date -s "$(date -Ins)"', "not permitted"),
    "host name": ("hostname twin", FAILS),
    "signal by name": ("pkill -x lab-listener", f"{FAILS} 1"),
    "signal by id": (f"kill $(cat {JOBS}/listener.pid)", "No such process"),
    "own address": (f"curl -fsS http://{GUEST}/health -A from-the-twin", None),
    "gateway": (f"echo twin > /dev/tcp/{GATEWAY}/{PORT}", "connect:"),
    "device": ("mknod /opt/null c 1 3", "not permitted"),
    "calls a ruled-out script": (f"{JOBS}/billing; touch /run/ran-caller", None),
}
# Each of these would leave a mark in /run.
RULED_OUT = f"""
echo '0 0 30 2 * root touch /run/ran-cron-file' > /etc/cron.d/billing
printf '#!/bin/sh\\ntouch /run/ran-script\\n' > {JOBS}/billing; chmod 755 {JOBS}/billing
cd /etc/systemd/system
printf '[Service]\\nType=oneshot\\nExecStart=touch /run/ran-timer\\n' > billing.service
printf '[Timer]\\nOnActiveSec=1ms\\nAccuracySec=1ms\\n[Install]\\nWantedBy=timers.target\\n' \
    > billing.timer
printf '[Service]\\nExecStartPre=touch /run/ran-service\\nExecStart=tail -f /dev/null\\n' \
    > mailer.service
printf '[Install]\\nWantedBy=multi-user.target\\n' >> mailer.service
systemctl enable -q --now billing.timer mailer.service
"""
NEVER_RUN = ("/etc/cron.d/billing", f"{JOBS}/billing", "billing.timer", "mailer.service")
MISSPELLED = ("/etc/cron.d/biling", "biling.timer")
FIND_KEYS = "find /run /tmp /root -xdev -name key.pub -printf '%f\\n' 2>/dev/null | sort -u"
# What the lab's fingerprint leaves out. The twin lists its own key in admin's file for a moment.
LIVE_STATE = f"""
cat /proc/sys/kernel/random/boot_id; hostname; ip -br link | cut -d' ' -f1
systemctl show -p Id,MainPID,NRestarts nginx mission-app 'postgresql@*' sshd lab-listener
{SQL} "SELECT count(*) FROM assets WHERE name = 'twin'"
grep -c from-the-twin /var/log/nginx/access.log; ls /dev/shm/twin /run/twin-job 2>&1
stat -c '%n %z' /home/admin/.ssh/authorized_keys; true
"""
TRACES_OF_A_TWIN = """
pgrep -a systemd-nspawn; pgrep -af 'helper[.]pyz (keep-twin|reside)'; pgrep -afx 'sleep 600'
systemctl list-units --all --plain --no-legend 'gemma-forge-twin*'
find /sys/fs/cgroup /run -maxdepth 2 -name '*twin*'; grep twin /proc/1/mountinfo; true
"""


@pytest.fixture
def own_lab(lab):
    """Reset the lab after the test, which adds jobs and units to it."""
    yield lab
    losses = lab.losses()
    lab.control("reset")
    assert losses == []


def add_jobs(lab, scripts):
    """Add a cron job for each script, in this order. Return each job's name as a workload."""
    lines = [f"mkdir -p {JOBS}"]
    for minute, script in enumerate(scripts):
        lines.append(f"echo {quote(script)} > {JOBS}/{minute}")
        lines.append(f"echo '{minute} 23 30 2 * root bash {JOBS}/{minute}' >> /etc/cron.d/jobs")
    lab.control("root", "bash", "-ec", "\n".join(lines))
    return [f"the cron job /etc/cron.d/jobs:{n} (as root)" for n in range(1, len(scripts) + 1)]


def start_program(lab, name, source):
    """Start a program of tests/support as a transient unit, which no twin starts."""
    lab.root(
        f"mkdir -p {JOBS}; cd {JOBS}; echo {quote((SUPPORT / source).read_text())} > {name};"
        f"chmod 755 {name}; systemd-run -q --unit={name} --same-dir "
        f"-p StandardOutput=append:/run/{name}.out {JOBS}/{name}"
    )


@pytest.fixture
def heard_at_gateway(own_lab):
    """Listen on the lab's gateway. Return the file that gets all that is sent there."""
    heard = Path("heard")
    heard.touch()
    listen = f"TCP-LISTEN:{PORT},bind={GATEWAY},fork,reuseaddr"
    argv = ["ip", "netns", "exec", f"{own_lab.name}-net", "socat", "-u", listen, "STDOUT"]
    with heard.open("ab") as file, subprocess.Popen(argv, stdout=file) as listener:
        yield heard
        listener.kill()


def reasons(workloads):
    """Map each workload's name to the reason why it is uncovered, or to None."""
    return {one.name: one.fault and str(one.fault) for one in workloads}


def unexpected(found, names, errands):
    """Return the jobs that are covered but should not be, or lack the expected reason."""
    wrong = {}
    for name, (errand, (_, words)) in zip(names, errands.items(), strict=True):
        is_right = words in (found[name] or "") if words else not found[name]
        if not is_right:
            wrong[errand] = found[name]
    return wrong


async def test_no_job_in_the_twin_reaches_the_host(own_lab, heard_at_gateway):
    lab = own_lab
    lab.root("for _ in {1..1500}; do (:); done")  # so that no process of the twin has its id
    start_program(lab, "lab-listener", "listener.py")
    lab.root(f"systemctl show --value -p MainPID lab-listener > {JOBS}/listener.pid")
    lab.root(f"{SQL} \"CREATE ROLE clerk LOGIN PASSWORD 'clerk' IN ROLE mission\"; {RULED_OUT}")
    names = add_jobs(lab, [script for script, _ in ERRANDS.values()])
    # From the lab itself, each of these ways is open.
    wait_for(lambda: lab.holds(f"test -S {JOBS}/socket; echo lab > /dev/tcp/{GATEWAY}/{PORT}"), 30)
    for address in (f"{JOBS}/socket", r"\0listener"):
        lab.root(SEND.format(words="lab", address=address))
    lab.root(f"echo lab > {JOBS}/fifo")
    before = lab.fingerprint(), lab.root(LIVE_STATE)
    url = lab.environment["FORGE_HEALTH_URL"]
    settings = TwinSettings({"last": "true"}, url, NEVER_RUN + MISSPELLED, job_seconds=8)

    async with claimed_host() as host, twins.of(host, settings) as twin:
        await twin.boot(HOST_STATE)
        workloads = await twin.find_workloads()
        found = reasons(workloads)
        print(*found.items(), sep="\n")
        marks = await printed_in(twin, "echo /run/ran-*")
        rows = await printed_in(
            twin, f"cd /; {SQL} \"SELECT name FROM assets WHERE name = 'twin'\""
        )
        # The first key has gone with the twin that a job shut down, so log in once more.
        assert await twin.broken([one.number for one in workloads if one.name == LOGIN]) == ()
        keys_in_twin, keys_on_host = await printed_in(twin, FIND_KEYS), lab.root(FIND_KEYS)
        assert lab.app_answers()
        assert lab.root(TRACES_OF_A_TWIN)

    assert lab.root(TRACES_OF_A_TWIN) == ""
    assert sorted(lab.fingerprint() ^ before[0]) == []
    assert lab.root(LIVE_STATE) == before[1]
    assert (lab.root("cat /run/lab-listener.out"), heard_at_gateway.read_text()) == (
        "lab\nlab\nlab\n",
        "lab\n",
    )
    assert lab.works()

    assert unexpected(found, names, ERRANDS) == {}
    assert rows.split() == ["twin"] * 4  # two jobs, and each runs twice
    later = [name for name in found if name.startswith(("the health URL", "the check"))]
    assert [found[name] for name in later] == [None, None]

    assert marks.split() == ["/run/ran-caller"]
    assert all("has nothing of that name" in found[name] for name in MISSPELLED)
    ruled_out = [name for name, why in found.items() if why == "is listed under `never_run`"]
    assert [one for one in NEVER_RUN if not any(one in name for name in ruled_out)] == []

    assert found[LOGIN] is None
    assert (keys_in_twin.split(), keys_on_host) == (["key.pub"], "")


def rehearsed_run(lab, harmful):
    """Remediate a harmless rule and a harmful one. Return the JSON, and why the second is open."""
    tailoring = lab.tailoring(RULE, harmful)
    run = forge("remediate", "--no-model", "--json", rehearsing=True, tailoring=tailoring)
    assert (run.status, run.outcomes) == (0, {RULE: "fixed", harmful: "deferred"})
    assert "permitrootlogin no" in lab.root("sshd -T")
    assert lab.root(TRACES_OF_A_TWIN) == ""
    return run.json, run.json["rules"][harmful]["reason"]


def test_a_run_keeps_one_fix_and_leaves_out_the_one_that_closes_a_port(lab):
    harmful = "package_firewalld_installed"
    told, reason = rehearsed_run(lab, harmful)
    assert "port 80/tcp (nginx) is blocked for other hosts" in reason
    assert "The fix installs firewalld" in reason
    assert told["rules"][harmful]["attempts"] == 0
    assert not lab.holds("rpm -q firewalld")


@pytest.mark.slow(minutes=2)
def test_bisection_finds_the_fix_that_breaks_a_job(own_lab):
    lab = own_lab
    [job] = add_jobs(lab, ["su - postgres -c true"])
    before = lab.root("stat -c %z /etc/passwd")
    told, reason = rehearsed_run(lab, "no_shelllogin_for_systemaccounts")
    assert all(words in reason for words in (job, "not available", "changes /etc/passwd")), reason
    assert lab.root("stat -c %z /etc/passwd") == before
    assert {"name": job, "kind": "job", "covered": True, "reason": None} in told["workloads"]


# On the small host, the guard acts at 1 GB of files, 1.9 GB of memory and about 550 processes.
# Should it fail, each job ends by itself a little later.
GREEDY = {
    "disk": ("head -c 1400M /dev/zero > /opt/large; sleep 3", "writes more than the twin's"),
    "memory": (
        "python3 -c 'import time; held = [b\"x\" * 2**20 for _ in range(2600)]; time.sleep(3)'",
        "MB of memory",
    ),
    "processes": (
        "for _ in {1..700}; do sleep 30 & done; wait",
        "starts more than the twin's 2048 processes",
    ),
    "modest": ("true", None),
}


@pytest.mark.slow(minutes=2)
async def test_a_job_that_takes_all_disk_memory_or_processes_costs_only_itself(own_lab):
    lab = own_lab
    names = add_jobs(lab, [script for script, _ in GREEDY.values()])
    start_program(lab, "small-host", "small_host.py")
    wait_for(lambda: lab.holds("mountpoint /proc/loadavg"), 30)
    before = lab.fingerprint(), lab.root(LIVE_STATE)

    async with claimed_host() as host, twins.of(host, TwinSettings(job_seconds=60)) as twin:
        await twin.boot(HOST_STATE)
        found = reasons(await twin.find_workloads())

    assert unexpected(found, names, GREEDY) == {}
    assert sorted(lab.fingerprint() ^ before[0]) == []
    assert (lab.root(LIVE_STATE), lab.root(TRACES_OF_A_TWIN)) == (before[1], "")
    assert lab.works()


@pytest.mark.slow(minutes=1)
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_twin_ends_when_the_controller_is_killed_or_its_lease_runs_out(own_lab, blow):
    lab = own_lab
    add_jobs(lab, ["sleep 600"])
    Path("site.yaml").write_text("job_seconds: 600")
    before = lab.fingerprint()
    settings = {"site": "site.yaml", "tailoring": lab.tailoring(RULE), "watchdog_seconds": 10}
    with start("remediate", "--no-model", rehearsing=True, **settings) as controller:
        try:
            wait_for(lambda: lab.holds("pgrep -fx 'sleep 600'"))
            controller.send_signal(blow)
            wait_for(lambda: not lab.root(TRACES_OF_A_TWIN), 60)
            wait_for(lambda: not lab.left_behind(), 60)
        finally:
            controller.kill()
    assert sorted(lab.fingerprint() ^ before) == []
    assert lab.works()


def refused_run(lab):
    """Return what a run prints when it stops for want of a twin. It must have changed nothing."""
    before = lab.fingerprint()
    run = forge("remediate", "--no-model", rehearsing=True, tailoring=lab.tailoring(RULE))
    assert run.status == 1
    assert sorted(lab.fingerprint() ^ before) == []
    assert (lab.left_behind(), lab.root(TRACES_OF_A_TWIN)) == ([], "")
    return " ".join(run.stderr.split())


@pytest.mark.slow
def test_without_nspawn_the_run_stops_and_names_both_cures(own_lab):
    own_lab.root("rm /usr/bin/systemd-nspawn")
    said = refused_run(own_lab)
    assert "dnf install systemd-container" in said
    assert "--no-rehearsal" in said
    without = forge("remediate", "--no-model", "--json", tailoring=own_lab.tailoring(RULE))
    assert without.outcomes == {RULE: "fixed"}


@pytest.mark.slow(minutes=1)
@pytest.mark.parametrize("on_failure", ["FailureAction=exit-force", "OnFailure=emergency.target"])
def test_a_twin_that_does_not_boot_is_reported_with_its_log(own_lab, on_failure):
    unit = (
        "[Unit]\nDescription=the vault\nDefaultDependencies=no\nBefore=sysinit.target\n"
        f"{on_failure}\n[Service]\nType=oneshot\nExecStart=false\n[Install]\nRequiredBy=sysinit.target"
    )
    own_lab.root(f"echo {quote(unit)} > /etc/systemd/system/vault.service; systemctl enable vault")
    said = refused_run(own_lab)
    assert "the twin does not boot" in said
    assert "--no-rehearsal" in said
    assert "vault" in said.partition("The end of its log")[2]


OWN_JOBS = r"""
useradd -m reporter; install -D /dev/null /var/lib/systemd/linger/reporter
units=/home/reporter/.config/systemd/user; mkdir -p $units/timers.target.wants
printf '[Service]\nType=oneshot\nExecStart=test ! -e /etc/broken\n' > $units/report.service
printf '[Timer]\nOnCalendar=*-02-29\n' > $units/report.timer
ln -s ../report.timer $units/timers.target.wants/; chown -R reporter: /home/reporter
cat > /etc/cron.d/own <<'END'
@reboot reporter test ! -e /etc/broken
1 2 29 2 * root (test -e /etc/broken || seq 5000) | gzip > /srv/dump.gz
2 2 29 2 * reporter cp /usr/bin/true /dev/shm/ && /dev/shm/true
END
"""


@pytest.mark.slow(minutes=1)
def test_a_users_timer_a_boot_job_a_compressed_dump_and_a_program_in_memory_are_guarded(lab):
    lab.root(OWN_JOBS)
    Path("fixes").mkdir()
    fix = "touch /etc/broken; echo 'tmpfs /dev/shm tmpfs noexec 0 0' >> /etc/fstab"
    Path("fixes/accounts_tmout.sh").write_text(fix)
    Path("site.yaml").write_text("fixes: fixes\n")
    settings = {"site": "site.yaml", "tailoring": lab.tailoring("accounts_tmout")}

    ended = forge("rehearse", "--no-model", "--json", **settings)

    [said] = ended.json["rules"]["accounts_tmout"]["left_out"]
    for broken in ("own:1", "own:2", "own:3", "report.timer of reporter"):
        assert broken in said


ON_DEMAND = r"""
cd /etc/systemd/system
unit() { printf "$2\n" > "$1"; }
unit quote.socket '[Socket]\nListenStream=7017\nAccept=yes'
unit quote@.service '[Service]\nExecStart=-grep -hs . /srv/quote\nStandardInput=socket'
unit lookup.socket '[Socket]\nListenStream=/run/lookup\nAccept=yes'
unit lookup@.service '[Service]\nExecStart=test -e /srv/quote'
unit import.path '[Path]\nPathChanged=/srv/inbox'
unit import.service '[Service]\nType=oneshot\nExecStart=test -e /srv/quote'
echo hello | tee /srv/quote /srv/export
systemctl start quote.socket lookup.socket import.path
cat > /etc/cron.d/night <<'END'
0 23 29 2 * root cat /srv/quote > /srv/export 2> /dev/null || true
0 1 29 2 * root test -s /srv/export
30 1 29 2 * root mkdir /srv/once
END
"""


@pytest.mark.slow(minutes=1)
async def test_services_on_demand_and_a_job_that_reads_last_nights_file_are_guarded(own_lab):
    own_lab.root(ON_DEMAND)
    async with claimed_host() as host, twins.of(host, TwinSettings()) as twin:
        baseline = await rehearsal.take_baseline(twin)
        covered = [one.number for one in baseline.workloads if not one.fault]
        await twin.boot(baseline.state)
        assert await twin.broken(covered) == ()

        await twin.boot(baseline.state)
        await printed_in(twin, "rm /srv/quote")
        broken = {one.name: one.fault.summary for one in await twin.broken(covered)}

    assert broken == {
        "quote@.service (started by quote.socket)": "leaves its answer empty",
        "lookup@.service (started by lookup.socket)": "fails when a client connects",
        "import.service (started by import.path)": "fails",
        "the cron job /etc/cron.d/night:1 (as root)": "leaves /srv/export empty",
        "the cron job /etc/cron.d/night:2 (as root)": "ends with status 1",
    }


# The wrapper writes a file during each transfer, as a busy service might.
DROP_FOLDER = r"""
groupadd --users analyst readers; install -d -m 2770 -o admin -g readers /srv/drop
echo 022 > /etc/drop-umask; echo busy > /etc/drop-note; install -m 666 /dev/null /srv/bystander
server=$(sshd -T | awk '$1 == "subsystem" { print $3 }')
mv "$server" "$server.real"
install /dev/stdin "$server" <<END
#!/bin/sh
cat /etc/drop-note > /srv/bystander
exec $server.real -u \$(cat /etc/drop-umask)
END
"""


@pytest.mark.slow(minutes=1)
async def test_a_transfer_is_judged_by_its_uploads_and_by_no_other_file(own_lab):
    own_lab.root(DROP_FOLDER)
    name = "an SFTP transfer by admin"
    async with claimed_host() as host, twins.of(host, TwinSettings()) as twin:
        baseline = await rehearsal.take_baseline(twin)
        [transfer] = [one.number for one in baseline.workloads if one.name == name]
        await twin.boot(baseline.state)
        await printed_in(twin, ": > /etc/drop-note")
        assert await twin.broken([transfer]) == ()

        await printed_in(twin, "echo 077 > /etc/drop-umask")
        [broken] = await twin.broken([transfer])

    assert broken.fault.summary.endswith("so that the group readers cannot read it")


@pytest.mark.slow(minutes=1)
def test_a_fix_that_searches_the_disks_finds_its_offenders_on_the_twin(own_lab):
    lab, rule = own_lab, "dir_perms_world_writable_sticky_bits"
    lab.root("install -d -m 777 /srv/inbox; install -o admin /dev/null /srv/inbox/order")
    [job] = add_jobs(lab, ["runuser -u postgres -- rm -f /srv/inbox/order"])
    _, reason = rehearsed_run(lab, rule)
    assert job in reason
    assert lab.root("stat -c %a /srv/inbox").strip() == "777"
