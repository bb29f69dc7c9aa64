import pytest

from gemma_forge.protocol.messages.changes import ChangeMetadata, KeptFix
from gemma_forge.protocol.messages.undo import Kept
from gemma_forge.remediation.planning.clashes import KeptSettings

KEPT = """
var_system_crypto_policy='FIPS:STIG'
stderr_of_call=$(update-crypto-policies --set ${var_system_crypto_policy} 2>&1)
var_accounts_tmout='600'
found='true'
    dnf install -y "rsyslog"
"$SYSTEMCTL_EXEC" mask 'autofs.service'
"""


@pytest.mark.parametrize(
    ("script", "clash"),
    [
        (
            'p="DEFAULT"\nupdate-crypto-policies --set "$p"',
            "crypto policy from FIPS:STIG to DEFAULT",
        ),
        ("sudo update-crypto-policies --set FIPS:STIG", None),
        ("var_accounts_tmout='900'", "var_accounts_tmout from 600 to 900"),
        ("var_accounts_tmout='600'\nfound='false'", None),
        ('dnf remove -y --noautoremove "rsyslog"', "package rsyslog from installed to removed"),
        ("systemctl enable --now autofs", "autofs from disabled to enabled"),
        ("systemctl disable autofs.service; dnf remove -y ftp", None),
    ],
)
def test_a_script_clashes_where_it_sets_the_same_thing_otherwise(script, clash):
    label = ChangeMetadata(
        run_id="1", boot="", fixes=[KeptFix(change=1, rule_ids=("a",), script=KEPT)]
    )
    found = KeptSettings([Kept(name="", label=label, paths=())]).clash_with(script)
    assert str(found).endswith(clash) if clash else found is None
