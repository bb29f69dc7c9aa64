"""A benchmark in the form of DISA's, with a few checks of our own."""

from pathlib import Path
from xml.sax.saxutils import escape

_OVAL = "http://oval.mitre.org/XMLSchema/oval-definitions-5"
_DISA = "xccdf_mil.disa.stig"
_LINK = 'xmlns:x="http://www.w3.org/1999/xlink"'
_STAMP = 'timestamp="2026-01-01T00:00:00"'


def small_benchmark(checks, *, version="002.009", system="/etc/os-release"):
    """`checks` has a file and a line that it must hold, by STIG ID. `system` must exist."""
    tests = dict(enumerate([(system, ".*"), *checks.values()]))
    rules = "".join(
        f'<Rule id="{_DISA}_rule_SV-{n}r1_rule" severity="medium"><version>{stig_id}</version>'
        f"<title>The line for {stig_id}</title><description>Why.</description>"
        f"<fixtext>Add this line to {path}:\n\n{escape(line)}</fixtext>"
        f'<check system="{_OVAL}"><check-content-ref href="oval.xml" name="oval:d:def:{n}"/>'
        "</check></Rule>"
        for n, (stig_id, (path, line)) in enumerate(checks.items(), 1)
    )
    platform = (
        '<c:platform-specification xmlns:c="http://cpe.mitre.org/language/2.0">'
        '<c:platform id="rhel"><c:logical-test operator="AND" negate="false">'
        f'<c:check-fact-ref system="{_OVAL}" href="oval.xml" id-ref="oval:d:def:0"/>'
        '</c:logical-test></c:platform></c:platform-specification><platform idref="#rhel"/>'
    )
    Path("benchmark.xml").write_text(
        '<data-stream-collection xmlns="http://scap.nist.gov/schema/scap/source/1.2" '
        'id="scap_d_collection_a" schematron-version="1.3">'
        '<data-stream id="scap_d_datastream_a" use-case="CONFIGURATION" scap-version="1.3">'
        f'<checklists><component-ref {_LINK} id="scap_d_cref_x" x:href="#scap_d_comp_x">'
        '<catalog xmlns="urn:oasis:names:tc:entity:xmlns:xml:catalog">'
        '<uri name="oval.xml" uri="#scap_d_cref_o"/></catalog></component-ref></checklists>'
        f'<checks><component-ref {_LINK} id="scap_d_cref_o" x:href="#scap_d_comp_o"/></checks>'
        f'</data-stream><component id="scap_d_comp_x" {_STAMP}>'
        f'<Benchmark xmlns="http://checklists.nist.gov/xccdf/1.2" id="{_DISA}_benchmark_SMALL">'
        f"<status>draft</status><title>Small Benchmark</title>{platform}"
        f"<version>{version}</version>{rules}</Benchmark></component>"
        f'<component id="scap_d_comp_o" {_STAMP}>{_oval(tests)}</component>'
        "</data-stream-collection>"
    )
    return Path("benchmark.xml").resolve()


def _oval(tests):
    def each(template):
        return "".join(
            template.format(n=n, path=path, line=escape(line)) for n, (path, line) in tests.items()
        )

    definitions = each(
        '<definition id="oval:d:def:{n}" version="1" class="compliance"><metadata><title>T</title>'
        '<description>D</description></metadata><criteria><criterion test_ref="oval:d:tst:{n}"/>'
        "</criteria></definition>"
    )
    checks = each(
        '<i:textfilecontent54_test id="oval:d:tst:{n}" version="1" check="all" comment="C">'
        '<i:object object_ref="oval:d:obj:{n}"/></i:textfilecontent54_test>'
    )
    objects = each(
        '<i:textfilecontent54_object id="oval:d:obj:{n}" version="1"><i:filepath>{path}'
        '</i:filepath><i:pattern operation="pattern match">^{line}$</i:pattern>'
        '<i:instance datatype="int">1</i:instance></i:textfilecontent54_object>'
    )
    return (
        f'<oval_definitions xmlns="{_OVAL}" xmlns:i="{_OVAL}#independent" '
        'xmlns:c="http://oval.mitre.org/XMLSchema/oval-common-5"><generator>'
        "<c:schema_version>5.11</c:schema_version><c:timestamp>2026-01-01T00:00:00</c:timestamp>"
        f"</generator><definitions>{definitions}</definitions><tests>{checks}</tests>"
        f"<objects>{objects}</objects></oval_definitions>"
    )
