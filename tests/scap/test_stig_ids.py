import pytest
from lxml import etree

from gemma_forge.scap import manual
from gemma_forge.scap.stig_ids import stig_ids_of
from tests.support.stig import MANUAL, shared


def rule(*references):
    return etree.XML(f"<Rule>{''.join(f'<reference>{r}</reference>' for r in references)}</Rule>")


@pytest.mark.parametrize(
    ("references", "stig_ids"),
    [
        (["SV-257985r1_rule", "SV-257985r2_rule", "CCI-000366"], ("RHEL-09-255045",)),
        (["SV-257985r1_rule", "RHEL-09-000001"], ("RHEL-09-000001",)),
        (["SV-1r1_rule"], ()),
    ],
)
def test_a_rule_number_stands_in_where_the_content_has_no_stig_id(references, stig_ids):
    assert stig_ids_of(rule(*references)) == stig_ids


def test_every_requirement_of_disas_manual_is_known_by_its_number():
    required = manual.read(shared(MANUAL)).requirements
    assert [stig_ids_of(rule(one.rule_id)) for one in required] == [(r.stig_id,) for r in required]
