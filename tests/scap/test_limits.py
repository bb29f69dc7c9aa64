"""A small file that would grow without bound is refused, and a large real one is read."""

import gzip
import json
import zipfile
from pathlib import Path

import pytest

from gemma_forge.errors import UsageError
from gemma_forge.protocol import fetched_scan
from gemma_forge.scap.content import manual
from gemma_forge.scap.content.benchmark import Benchmark
from gemma_forge.scap.content.tailoring import Tailoring
from gemma_forge.scap.scanning import saved_scan
from tests.support.memory import forge_in_little_memory

RESULTS = (
    b'<TestResult><target>a</target><rule-result idref="x"><result>fail</result></rule-result>'
    b"</TestResult>"
)
ITEM = (
    b'<file_item id="1" status="exists">\n <filepath>/usr/lib64/libexample.so.1</filepath>\n'
    b' <user_id datatype="int">0</user_id>\n <size datatype="int">4096</size>\n</file_item>\n'
)


def packed(*parts):
    with gzip.open("x.gz", "wb", 1) as file:
        file.writelines(parts)
    return Path("x.gz")


def test_millions_of_empty_elements_are_refused_in_little_memory():
    ended = forge_in_little_memory("scan", "--from", packed(b"<r>", b"<a/>" * 12_000_000, b"</r>"))
    assert ended.returncode == 2
    assert "limit of 256 MB of memory" in ended.stderr


def test_one_huge_tag_is_refused_before_it_is_parsed():
    tag = b"<a " + b" ".join(b'a%x=""' % n for n in range(900_000)) + b"/>"
    path = packed(b"<r>", b"<a>x</a>y" * 600_000, tag, b"</r>")
    assert "256 MB of memory" in forge_in_little_memory("scan", "--from", path).stderr


def test_an_arf_with_the_details_of_many_files_is_read_in_little_memory():
    details = (b"<oval_results><items>", ITEM * 250_000, b"</items></oval_results>")
    path = packed(b"<arf>", *details, RESULTS, b"</arf>")
    ended = forge_in_little_memory("scan", "--json", "--from", path)
    assert json.loads(ended.stdout)["counts"]["fail"] == 1


@pytest.mark.parametrize(
    "read", [saved_scan.read, manual.read, Benchmark.read, lambda path: Tailoring.read(path, None)]
)
def test_every_reader_of_xml_has_the_limit(read):
    element = "<a " + " ".join(f'a{n}=""' for n in range(1000)) + "/>"
    with pytest.raises(UsageError, match="256 MB of memory"):
        read(packed(b"<r>", element.encode() * 1100, b"</r>"))


def test_a_doctype_cannot_multiply_what_follows_it():
    doctype = b'<!DOCTYPE TestResult [<!ATTLIST result xmlns:a CDATA "a">]>'
    with pytest.raises(UsageError, match="DOCTYPE"):
        saved_scan.read(packed(doctype, RESULTS))


@pytest.mark.parametrize(
    ("method", "count", "words"),
    [(zipfile.ZIP_BZIP2, 1, "Deflate"), (zipfile.ZIP_STORED, 10_100, "10000 files")],
)
def test_a_zip_that_cannot_be_unpacked_within_a_bound_is_refused(method, count, words):
    with zipfile.ZipFile("x.zip", "w", method) as archive:
        for number in range(count):
            archive.writestr(f"{number}.xml", RESULTS)
    with pytest.raises(UsageError, match=words):
        saved_scan.read(Path("x.zip"))


def test_a_fetched_scan_of_millions_of_empty_lists_is_refused_in_little_memory():
    with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(fetched_scan.ABOUT, b"[" + b"[]," * 9_000_000 + b"[]]")
        for name in (fetched_scan.RESULTS, fetched_scan.ARF, fetched_scan.FIXES):
            archive.writestr(name, "")
    assert "256 MB of memory" in forge_in_little_memory("import", "x.zip").stderr
