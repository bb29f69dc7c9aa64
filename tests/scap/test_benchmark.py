import zipfile
from pathlib import Path

import pytest

from gemma_forge.engine.counting import disagreements
from gemma_forge.errors import UsageError
from gemma_forge.protocol.results import Result
from gemma_forge.scap.content.benchmark import Benchmark
from tests.support.small_benchmark import small_benchmark
from tests.support.stig import shared, small_manual

CHECK = ("/etc/a.conf", "a on")
PASS, FAIL = Result.PASS, Result.FAIL


def test_disas_own_benchmark_is_read_with_what_to_do_for_each_rule():
    benchmark = Benchmark.read(shared("disa-stig-rhel9-v2r9-xccdf-scap.xml.xz"))
    rule = benchmark.rules["disa_RHEL-09-412080"]
    assert (benchmark.release, len(benchmark.rules)) == ("V2R9", 392)
    assert "StopIdleSessionSec=600" in rule.examples
    assert any(path.startswith("/etc/systemd/logind.conf") for path in rule.spec.paths)


def test_a_zip_gives_the_same_as_its_file():
    plain = small_benchmark({"RHEL-09-211020": CHECK})
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.writestr("U_RHEL_9/Benchmark.XML", b"\xef\xbb\xbf" + plain.read_bytes())
        archive.write(small_manual("RHEL-09-211020"))
    assert Benchmark.read(Path("b.zip")) == Benchmark.read(plain)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: small_manual("RHEL-09-211020"), "holds a manual STIG"),
        (lambda: small_benchmark({"RHEL-08-010000": CHECK}), "is for another system"),
        (lambda: __file__, "not well-formed XML"),
    ],
)
def test_another_file_is_refused_with_what_it_is(make, cause):
    with pytest.raises(UsageError, match=cause):
        Benchmark.read(Path(make()))


def test_a_failure_counts_alone_only_where_the_content_does_not_fail_too():
    theirs = {"disa_A": FAIL, "disa_B": FAIL, "disa_C": FAIL, "disa_D": PASS, "disa_E": PASS}
    stig_ids = {"a": ["A"], "b": ["B"]} | {rule_id: [rule_id[-1]] for rule_id in theirs}
    found = disagreements(theirs, {"a": FAIL, "b": PASS}, stig_ids, ["disa_E"])
    assert found == {"disa_B": FAIL, "disa_C": FAIL, "disa_E": PASS}
