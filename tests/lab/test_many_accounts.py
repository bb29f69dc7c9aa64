"""The vendor's fix for password ages rewrites /etc/shadow once for each account."""

import pytest

from gemma_forge.on_host.store.store_dir import HELPER
from tests.support.cli import Ended, forge, start

pytestmark = [pytest.mark.lab, pytest.mark.slow]
RULE = "accounts_password_set_max_life_existing"
ADD_ACCOUNTS = """
today=$(( $(date +%s) / 86400 )); hash='$6$salt$'$(printf 'x%.0s' {{1..86}})
for n in $(seq 20001 {last}); do
    echo "user$n:x:$n:100::/:/sbin/nologin" >&3; echo "user$n:$hash:$today:0:99999:7:::" >&4
done 3>> /etc/passwd 4>> /etc/shadow
"""
# Without the room that is held for a restore. Runs until /run/measuring is gone.
MEASURE = """
touch /run/measuring
systemd-run --quiet bash -c 'while [ -e /run/measuring ]; do
    du -sk --exclude reserve /var/lib/gemma-forge 2>/dev/null >> /run/sizes; sleep 0.5
done'
"""


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.slow(minutes=6))])
def test_the_store_takes_a_few_copies_of_shadow_and_the_undo_spares_a_new_password(lab, count):
    lab.root(ADD_ACCOUNTS.format(last=20000 + count))
    before = lab.root("cat /etc/shadow")
    lab.root(MEASURE)
    settings = {"tailoring": lab.tailoring(RULE), "fix_seconds": 1100}
    ended = Ended(start("remediate", "--no-model", "--json", **settings))
    sizes = list(map(int, lab.root("rm /run/measuring; cut -f1 /run/sizes").split()))
    kept = int(lab.root("du -sk /var/lib/gemma-forge").split()[0])
    print(f"{count} accounts, {len(before) >> 10} kB of shadow, {ended.json['seconds']} s.")
    print(f"The store, in kB: at most {max(sizes)} while open, and {kept} once kept.")

    assert ended.outcomes == {RULE: "fixed"}
    assert lab.root("grep -c '^user2.*:60:7:::$' /etc/shadow") == f"{count}\n"
    assert max(sizes) < 30 << 10  # with the checkpoint's copy of /etc
    helper = int(lab.root(f"du -sk {HELPER}").split()[0])
    assert kept - helper < 150 + 4 * (len(before) >> 10)

    lab.root("usermod --password new user20007")
    assert forge("undo", **settings).status == 0
    row = next(row for row in before.splitlines() if row.startswith("user20007:")).split(":")
    assert lab.root("cat /etc/shadow") == before.replace(":".join(row[:2]), "user20007:new")
    assert lab.left_behind() == []
