"""SCAP content with a few rules of our own, so that fixtures hold nobody else's text."""

from xml.sax.saxutils import escape

from tests.support.lab import RULE

FOLDER = "/opt/small-content"
BENCHMARK = f"{FOLDER}/xccdf.xml"
# Each rule wants the line `NAME on` in its file.
FILES = {
    "first": "/etc/site/shared.conf",
    "second": "/etc/site/shared.conf",
    **{name: f"/etc/site/{name}.conf" for name in ("alone", "gone", "rough", "unwanted", "hard")},
}
STIG_IDS = {name: f"RHEL-09-{number:06}" for number, name in enumerate(FILES)}
_OVAL = "http://oval.mitre.org/XMLSchema/oval-definitions-5"


def fix_of(name):
    return f"echo '{name} on' >> {FILES[name]}" + "; systemctl stop nginx" * (name == "rough")


def install(lab):
    script = f'mkdir -p {FOLDER} /etc/site; echo "$1" > {BENCHMARK}; echo "$2" > {FOLDER}/oval.xml'
    lab.control("root", "bash", "-c", script, "-", _benchmark(), _oval())


def _benchmark():
    def rule(number, name):
        fix = f'<fix id="{name}" system="urn:xccdf:fix:script:sh">{escape(fix_of(name))}</fix>'
        return (
            f'<Rule id="{RULE}{name}" severity="medium"><title>Turn {name} on</title>'
            f"<description>{FILES[name]} must have the line {name} on.</description>"
            f"<reference>{STIG_IDS[name]}</reference>{fix * (name != 'hard')}"
            f'<check system="{_OVAL}"><check-content-ref href="oval.xml" '
            f'name="oval:site:def:{number}"/></check></Rule>'
        )

    return (
        '<Benchmark xmlns="http://checklists.nist.gov/xccdf/1.2" id="xccdf_site_benchmark_site" '
        'resolved="1"><status>draft</status><version>1</version>'
        '<Profile id="xccdf_org.ssgproject.content_profile_stig"><title>All</title></Profile>'
        f"{''.join(rule(*numbered) for numbered in enumerate(FILES, 1))}</Benchmark>"
    )


def _oval():
    def each(template):
        return "".join(
            template.format(n=n, name=name, path=FILES[name]) for n, name in enumerate(FILES, 1)
        )

    definitions = each(
        '<definition id="oval:site:def:{n}" version="1" class="compliance"><metadata>'
        "<title>{name}</title><description>{name}</description></metadata>"
        '<criteria><criterion test_ref="oval:site:tst:{n}"/></criteria></definition>'
    )
    tests = each(
        '<i:textfilecontent54_test id="oval:site:tst:{n}" version="1" check="all" '
        'comment="{name}"><i:object object_ref="oval:site:obj:{n}"/></i:textfilecontent54_test>'
    )
    objects = each(
        '<i:textfilecontent54_object id="oval:site:obj:{n}" version="1">'
        '<i:filepath>{path}</i:filepath><i:pattern operation="pattern match">^{name} on$'
        '</i:pattern><i:instance datatype="int">1</i:instance></i:textfilecontent54_object>'
    )
    return (
        f'<oval_definitions xmlns="{_OVAL}" xmlns:i="{_OVAL}#independent" '
        'xmlns:c="http://oval.mitre.org/XMLSchema/oval-common-5"><generator>'
        "<c:schema_version>5.11</c:schema_version><c:timestamp>2026-01-01T00:00:00</c:timestamp>"
        f"</generator><definitions>{definitions}</definitions><tests>{tests}</tests>"
        f"<objects>{objects}</objects></oval_definitions>"
    )
