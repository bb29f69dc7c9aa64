import pytest

from gemma_forge.settings import load_settings
from gemma_forge.target.host import Host
from gemma_forge.target.probes import Prober
from gemma_forge.target.ssh import Account

pytestmark = pytest.mark.lab

HARM = {
    "files": "rm -r /etc/nginx /usr/bin/sed; chown 5:5 /etc/hosts; setfacl -m u:5:rw /etc/group;"
    "echo broken > /opt/mission/app.py; useradd -m intruder; rm /home/admin/.ssh/authorized_keys",
    "packages": "dnf install -y postfix; dnf remove -y tuned; rpm -e rsync",
    "units": "systemctl mask --now crond; systemctl stop postgresql@*-main sshd;"
    "systemctl enable --now debug-shell",
    "configuration in memory": "sed -i s/80/81/ /etc/nginx/conf.d/mission.conf; nginx -s reload;"
    "echo 'DenyUsers admin' > /etc/ssh/sshd_config.d/0.conf; systemctl restart sshd",
    "sudo and python": "rm /etc/sudoers; rm -r /usr/lib/python3.*/json /usr/bin/systemctl",
    "kernel": "sysctl -w net.ipv4.conf.all.rp_filter=1; mount -o remount,bind,noexec /tmp",
}


async def test_each_kind_of_harm_is_undone_and_the_apps_rows_stay(lab):
    settings = load_settings()
    rows = "runuser -u postgres -- psql -At mission -c"
    async with Host(Account(settings)) as host:
        await host.claim()
        prober = Prober(host, settings)
        await prober.remember_units()
        for kind, script in HARM.items():
            await host.checkpoint()
            before = lab.fingerprint()
            lab.root(f"{rows} \"INSERT INTO assets (name) VALUES ('during')\"")
            await host.run_fix(script)
            assert lab.fingerprint() != before, kind
            assert await host.restore() == [], kind
            assert sorted(lab.fingerprint() ^ before) == [], kind
            assert (await prober.check()).failed == [], kind
    assert lab.root(f"{rows} \"SELECT count(*) FROM assets WHERE name = 'during'\"") == "6\n"
    assert lab.differences() == []


async def test_a_person_can_restore_with_the_copy_on_the_host(lab):
    async with Host(Account(load_settings())) as host:
        await host.claim()
        await host.checkpoint()
        await host.run_fix("echo x >> /etc/hosts; systemctl stop nginx")
        lab.root("pkill -KILL -f '^python3 -I -c'")
    assert lab.differences() != []
    lab.root("python3 /var/lib/gemma-forge/helper.pyz restore")
    assert lab.differences() == []
