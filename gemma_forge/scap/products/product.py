"""The description of one product: a system that has a STIG, together with its rebuilds."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Product:
    """The names by which a product, its hosts and its SCAP content are recognised."""

    name: str  # as in the title of its STIG
    stig_id_prefix: str
    major_version: str
    # The systems that are supported without any setting, as a message names them.
    supported: str
    # For each of those, by the ID in /etc/os-release: the datastream that scap-security-guide has.
    datastreams: Mapping[str, str]
    # What follows `content_benchmark_` in the id of the benchmark in each of those datastreams.
    benchmarks: tuple[str, ...]

    def is_its_content(self, file_name: str, benchmark: str) -> bool:
        """Tell from a datastream's name or benchmark whether it is for the product or a rebuild."""
        return file_name in self.datastreams.values() or benchmark in self.benchmarks
