from gemma_forge.record.rule import RuleState
from gemma_forge.scap.content.origin import RuleOrigin, benchmark_rule_id, stig_id_of


def test_a_rule_of_the_benchmark_keeps_the_id_that_records_and_waivers_hold():
    assert benchmark_rule_id("RHEL-09-211020") == "disa_RHEL-09-211020"
    assert stig_id_of("disa_RHEL-09-211020") == "RHEL-09-211020"


def test_a_recorded_rule_has_its_origin_without_any_facts():
    assert RuleState("disa_RHEL-09-211020").origin is RuleOrigin.BENCHMARK
    assert RuleState("disable_ctrlaltdel_reboot").origin is RuleOrigin.CONTENT
