"""What is true of RHEL 9 and its rebuilds alone.

`RHEL9` names the systems and their content. Each table beside it is about DISA's RHEL 9 STIG:

- `stig_ids.toml` has the STIG ID and the severity for each of DISA's rule numbers.
- `applicability.toml` has the requirements that apply although the content says they do not.
- `check_texts.toml` has what DISA's check texts ask of the running host, for all of CAT I.
- `review_commands.toml` has the requirements that a person reviews, each with a command that helps.
- `controls.toml` has the control of NIST SP 800-53 for each CCI that the STIG cites.
- `benchmark_fixes.toml` has built-in fixes for what only DISA's benchmark finds.

Tables that go by the content's rule ids, such as the order of rules, are not here. Those ids are
the same for every product.
"""

import tomllib
from importlib import resources
from typing import Any

from gemma_forge.scap.products.product import Product

RHEL9 = Product(
    name="RHEL 9",
    stig_id_prefix="RHEL-09",
    major_version="9",
    supported="Rocky Linux, AlmaLinux, Oracle Linux, CentOS Stream and RHEL 9",
    datastreams={
        "rocky": "ssg-rl9-ds.xml",
        "rhel": "ssg-rhel9-ds.xml",
        "almalinux": "ssg-almalinux9-ds.xml",
        "centos": "ssg-cs9-ds.xml",
        "ol": "ssg-ol9-ds.xml",
    },
    benchmarks=("RHEL-9", "ALMALINUX-9", "OL-9"),  # Rocky Linux and CentOS Stream keep RHEL's
)


def read_table(name: str) -> dict[str, Any]:
    """Parse one of the TOML files in this folder. Its reader gives the entries their types."""
    return tomllib.loads((resources.files(__package__) / name).read_text())
