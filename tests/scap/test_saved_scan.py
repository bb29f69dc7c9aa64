import bz2
import gzip
import json
import lzma
import zipfile
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.scap import files
from gemma_forge.scap.content.tailoring import Tailoring
from gemma_forge.scap.scanning import saved_scan
from tests.support.cli import invoke
from tests.support.stig import MANUAL, shared


def results(target="a", version="1.2", **found):
    listed = "".join(
        f'<rule-result idref="{rule}" version="RHEL-09-000001">'
        f"<result>{said}</result></rule-result>"
        for rule, said in found.items()
    )
    space = f"http://checklists.nist.gov/xccdf/{version}"
    return f'<TestResult xmlns="{space}"><target>{target}</target>{listed}</TestResult>'


def read(data):
    Path("results").write_bytes(data if isinstance(data, bytes) else data.encode())
    return saved_scan.read(Path("results"))


def zipped(data):
    with zipfile.ZipFile("scc.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Results/OVAL.xml", "<oval_results/>")
        archive.writestr("Results/XCCDF.XML", data)
        archive.writestr("Results/report.html", "<p>")
    return Path("scc.zip").read_bytes()


@pytest.mark.parametrize("pack", [bytes, bz2.compress, gzip.compress, lzma.compress, zipped])
@pytest.mark.parametrize(
    ("frame", "version"),
    [
        ("{}", "1.2"),
        ("<Benchmark>{}</Benchmark>", "1.1"),
        ("<arf><report>{}</report></arf>", "1.2"),
    ],
)
def test_every_form_gives_the_same_results(pack, frame, version):
    scan = read(pack(frame.format(results("a", version, x="fail", y="pass")).encode("utf-8-sig")))
    assert (scan.results, scan.stig_ids["x"]) == ({"x": "fail", "y": "pass"}, ("RHEL-09-000001",))


def test_after_remediate_the_second_result_counts():
    assert read(f"<B>{results(x='fail')}{results(x='fixed')}</B>").results == {"x": "fixed"}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (f"<B>{results('a', x='fail')}{results('b', x='pass')}</B>", "2 scans: a in results, b in"),
        ("<Benchmark/>", "holds no results of rules. It is a benchmark"),
        (results(), "holds no results"),
        (results(x="maybe"), "a result that XCCDF lacks"),
        ("", "not well-formed"),
        (results(x="pass")[:-9], "not well-formed"),
        (bz2.compress(results(x="pass").encode())[:-9], "cannot be read"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "secret">]>' + results(x="&e;"), "never expanded"),
        ('<!DOCTYPE a [<!ENTITY e "x">]>' + results(**{"&e;": "pass"}), "never expanded"),
    ],
    ids=range(9),
)
def test_a_file_without_one_scan_says_what_it_is(data, words):
    with pytest.raises(UsageError, match=words):
        read(data)


@pytest.mark.parametrize("pack", [bytes, bz2.compress, zipped])
def test_the_limit_holds_for_the_unpacked_size(pack, monkeypatch):
    monkeypatch.setattr(files, "LARGEST", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MB"):
        read(pack(b" " * (2 << 20)))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("xccdf-results-openscap-rhel8.xml.xz", {"fail": 166, "pass": 61, "error": 21}),
        (
            "xccdf-results-all-values.xml",
            {"pass": 3, "fail": 2, "error": 1, "unknown": 1, "notapplicable": 1, "fixed": 1}
            | {"notchecked": 1, "notselected": 1, "informational": 1},
        ),
    ],
)
def test_public_results_give_their_published_counts(name, counts):
    said = json.loads(invoke("scan", "--json", "--from", shared(name)))
    assert {result: n for result, n in said["counts"].items() if n} == counts


def test_public_files_without_results_say_so():
    tailoring = shared("tailoring-rhel8-stig.xml")
    assert Tailoring.read(tailoring, None).changes == (
        "turns 48 rules and 5 groups off and 0 rules and 0 groups on, and sets 1 value"
    )
    for path, words in ((tailoring, "a tailoring file"), (shared(MANUAL), "a benchmark")):
        with pytest.raises(UsageError, match=f"holds no results of rules. It is {words}"):
            saved_scan.read(path)
