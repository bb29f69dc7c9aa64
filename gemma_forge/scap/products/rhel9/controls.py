"""Find the controls of NIST SP 800-53 that a requirement's CCIs belong to."""

import functools
from collections.abc import Iterable

from gemma_forge.scap.products.rhel9 import read_table


def of_ccis(ccis: Iterable[str]) -> list[str]:
    """Return each control once, in the order of the CCIs, such as `CM-6` for `CCI-000366`."""
    return list(dict.fromkeys(filter(None, map(_by_cci().get, ccis))))


@functools.cache
def _by_cci() -> dict[str, str]:
    table = read_table("controls.toml")
    return {f"CCI-{number:06}": control for control, own in table.items() for number in own}
