"""The request that asks which rules would end something that the host is using."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemma_forge.protocol.link import SLOW_SECONDS, Request
from gemma_forge.protocol.rule_spec import ExpectedSetting
from gemma_forge.protocol.screening import Verbatim


@dataclass(frozen=True)
class RuleDemand:
    """What a rule asks of a host, as far as evidence of use needs to know."""

    id: str
    wanted: Sequence[ExpectedSetting] = ()
    values: Mapping[str, str] = field(default_factory=dict)  # of the content, by name


@dataclass(frozen=True)
class FindUses(Request[Mapping[Verbatim, str]]):
    """Look for evidence of use against these rules. Nothing is changed.

    The reply has, for each rule that would end a use, words that follow "its fix". They name the
    evidence, and quote no file.
    """

    answer_seconds = SLOW_SECONDS

    rules: Sequence[RuleDemand]
    only_with_a_way_around: bool = False  # see `Use`
