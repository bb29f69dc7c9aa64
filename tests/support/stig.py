"""DISA's files in ../shared, and a small manual STIG for when they are absent."""

from pathlib import Path

import pytest

from gemma_forge.scap.products.rhel9.stig_ids import all_severities, v_number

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


def whole_manual(
    name="manual.xml", release=9, title="RHEL 9 STIG", edit=lambda requirement: requirement
):
    """A manual with the ids and severities of the built-in table, and made-up text.

    `edit` may change a requirement's fields, or return None to drop it.
    """
    known = (
        edit({"id": i, "v": v_number(i), "severity": severity, "check": f"Look at {i}."})
        for i, severity in all_severities().items()
    )
    groups = "".join(
        f'<Group id="{r["v"]}"><title>SRG</title>'
        f'<Rule id="S{r["v"]}r{release}_rule" severity="{r["severity"]}">'
        f"<version>{r['id']}</version><title>Title of {r['v']}</title><description/>"
        "<ident>CCI-000018</ident><ident>CCI-000366</ident><fixtext>Mend it.</fixtext>"
        f"<check><check-content>{r['check']}</check-content></check></Rule></Group>"
        for r in known
        if r
    )
    Path(name).write_text(
        '<Benchmark xmlns="http://checklists.nist.gov/xccdf/1.1" id="RHEL_9_STIG">'
        f'<title>{title}</title><plain-text id="release-info">Release: {release}</plain-text>'
        f"<version>2</version>{groups}</Benchmark>"
    )
    return name
