"""Scan with DISA's benchmark, as an inspector would. It is sent to the host for each scan."""

import functools
from collections.abc import Collection
from dataclasses import dataclass

from gemma_forge.errors import UsageError
from gemma_forge.protocol.messages.session import Completed
from gemma_forge.protocol.results import Results
from gemma_forge.remote.host import Host
from gemma_forge.scap.content.benchmark import PROFILE, Benchmark, Inspection
from gemma_forge.scap.content.excerpt import Excerpts
from gemma_forge.scap.content.rules import Rule
from gemma_forge.scap.products.rhel9 import RHEL9
from gemma_forge.scap.scanning import oscap, scans
from gemma_forge.scap.scanning.oscap import ScanContent
from gemma_forge.scap.scanning.results import parse_xml, read_results

_NAME = "benchmark.xml"


@dataclass
class Inspector:
    """DISA's benchmark, in a form that one host accepts."""

    benchmark: Benchmark
    data: bytes
    skips_platform: bool = False

    @classmethod
    async def prepare(cls, host: Host, benchmark: Benchmark) -> "Inspector":
        """Try the benchmark on the host, and drop its check for RHEL itself if that fails."""
        inspector = cls(benchmark, benchmark.data)
        if not await inspector._applies(host):
            inspector = cls(benchmark, benchmark.for_any_platform(), skips_platform=True)
            if not await inspector._applies(host):
                raise UsageError(
                    f"No rule of the {benchmark.name} applies to {host.account.name}.",
                    f"Set FORGE_BENCHMARK to DISA's benchmark for {RHEL9.name}, as published.",
                )
        return inspector

    def source(self, only: Collection[Rule] = ()) -> ScanContent:
        """Return the benchmark to scan with: the whole of it, or an excerpt with `only` these."""
        excerpt = only and self._excerpts.holding(rule.full_id for rule in only)
        return ScanContent(_NAME, PROFILE, data=excerpt or self.data)

    def results(self, done: Completed) -> Results:
        return self.benchmark.under_our_ids(read_results(parse_xml(done.files[oscap.RESULTS])))

    def inspection(self, done: Completed) -> Inspection:
        name, arf = self.benchmark.name, done.files.get(oscap.ARF)
        return Inspection(self.results(done), name, self.skips_platform, arf)

    @functools.cached_property
    def _excerpts(self) -> Excerpts:
        return Excerpts(parse_xml(self.data))

    async def _applies(self, host: Host) -> bool:
        """Scan a few rules, to tell whether the benchmark applies to the host."""
        few = list(self.benchmark.rules.values())[:8]
        command = self.source(few).evaluation(*oscap.named(rule.full_id for rule in few))
        [done] = await oscap.evaluate(host, [command], 1)
        return scans.applies(self.results(done))
