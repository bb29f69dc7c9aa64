"""DISA's files in ../shared, and a small manual STIG for when they are absent."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared" / "scap"
MANUAL = "disa-stig-rhel9-v2r9-xccdf-manual.xml.xz"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the project")
    return SHARED / name


def small_manual(*stig_ids):
    groups = "".join(
        f'<Group id="V-{n}"><title>SRG</title><Rule id="SV-{n}r1_rule" severity="high">'
        f"<version>{stig_id}</version><title>=Title {n}</title>"
        "<description>&lt;VulnDiscussion&gt;a &lt;b&gt; c&lt;/VulnDiscussion&gt;</description>"
        "<ident>CCI-000366</ident><fixtext>-w /etc</fixtext>"
        "<check><check-content>Look.</check-content></check></Rule></Group>"
        for n, stig_id in enumerate(stig_ids)
    )
    Path("manual.xml").write_text(
        '<Benchmark xmlns="http://checklists.nist.gov/xccdf/1.1" id="RHEL_9_STIG"><title>T</title>'
        f'<plain-text id="release-info">Release: 9</plain-text><version>2</version>{groups}'
        "</Benchmark>"
    )
    return "manual.xml"
