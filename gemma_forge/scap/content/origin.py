"""Tell the content's rules from those of DISA's benchmark, and give the latter their ids.

Ask a `Rule` or a `RuleState` for its `origin`. The record, waivers and saved plans hold only a
rule's id, so the origin is spelled in the id, and only this module knows how.
"""

from enum import StrEnum

_BENCHMARK_PREFIX = "disa_"


class RuleOrigin(StrEnum):
    """Whose check a rule is."""

    CONTENT = "content"  # the SCAP Security Guide on the host
    BENCHMARK = "benchmark"  # DISA's SCAP benchmark, which inspectors scan with


def origin_of(rule_id: str) -> RuleOrigin:
    return RuleOrigin.BENCHMARK if rule_id.startswith(_BENCHMARK_PREFIX) else RuleOrigin.CONTENT


def benchmark_rule_id(stig_id: str) -> str:
    """Return our id for the benchmark's rule of a requirement.

    DISA's own ids change with each revision, so they cannot identify a rule over time.
    """
    return _BENCHMARK_PREFIX + stig_id


def stig_id_of(rule_id: str) -> str:
    """Return the STIG ID of a rule of the benchmark."""
    return rule_id.removeprefix(_BENCHMARK_PREFIX)
