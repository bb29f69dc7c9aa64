import re

import pytest
from lxml import etree

from gemma_forge.scap.content import manual
from gemma_forge.scap.products.rhel9 import applicability
from gemma_forge.scap.products.rhel9.stig_ids import all_severities, stig_ids_of, still_in_use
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


@pytest.mark.parametrize(
    ("numbers", "is_counted"),
    [(["SV-258241"], False), (["SV-258241", "SV-999999"], True), ([], True)],
    ids=["retired", "newer than the table", "cannot be told"],
)
def test_an_id_that_the_table_lacks_is_counted_unless_it_is_retired(numbers, is_counted):
    known, other = "RHEL-09-215105", "RHEL-09-672030"
    assert still_in_use([known, other], numbers) == [known] + [other] * is_counted


def test_a_missing_package_is_named():
    assert applicability.of("RHEL-09-255064").what_to_do == "install openssh-clients, and run again"


def test_every_requirement_of_disas_manual_is_known_by_its_number():
    required = manual.read(shared(MANUAL)).requirements
    assert [stig_ids_of(rule(one.rule_id)) for one in required] == [(r.stig_id,) for r in required]
    assert [all_severities()[one.stig_id] for one in required] == [one.severity for one in required]


def test_no_requirement_is_held_to_apply_for_which_disa_makes_an_exception():
    required = manual.read(shared(MANUAL)).requirements
    always = [one for one in required if applicability.of(one.stig_id)]
    assert {"RHEL-09-231045", "RHEL-09-231050", "RHEL-09-251015"} < {r.stig_id for r in always}
    assert not [one.stig_id for one in always if re.search("(?i)not applicable", one.check)]
