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
    # The same for the other rebuilds. Their users must name the content themselves.
    other_datastreams: Mapping[str, str]

    def has_datastream(self, file_name: str) -> bool:
        """Tell whether a file of this name is the content for the product or for a rebuild."""
        return file_name in (*self.datastreams.values(), *self.other_datastreams.values())
