import pytest

from gemma_forge.protocol.results import Result
from gemma_forge.scap.content.rules import read_fixes
from gemma_forge.scap.scanning.results import ScanError, counts, parse_xml, read_results

PREFIX = "xccdf_org.ssgproject.content_rule_"


def results(*pairs):
    rows = "".join(
        f'<rule-result idref="{PREFIX}{name}"><result>{result}</result></rule-result>'
        for name, result in pairs
    )
    namespace = "http://checklists.nist.gov/xccdf/1.2"
    document = f'<Benchmark xmlns="{namespace}"><TestResult>{rows}</TestResult></Benchmark>'
    return read_results(parse_xml(document.encode()))


def test_pass_in_an_id_is_not_a_pass_and_unselected_rules_are_left_out():
    found = results(("password_rule_pass", "fail"), ("b", "pass"), ("c", "notselected"))
    assert found == {"password_rule_pass": Result.FAIL, "b": Result.PASS}
    assert (counts(found)["fail"], counts(found)["error"]) == (1, 0)


def test_a_rule_with_several_checks_passes_only_if_all_do():
    assert results(("a", "fail"), ("a", "pass"), ("b", "pass"), ("b", "error")) == {
        "a": Result.FAIL,
        "b": Result.ERROR,
    }


def test_half_a_results_file_is_an_error():
    with pytest.raises(ScanError, match="broken XML"):
        parse_xml(b"<Benchmark><TestResult>")


@pytest.mark.parametrize(("opens", "closes"), [("", ""), ("; (", ") ")], ids=["1.3", "1.4"])
def test_fixes_are_read_as_either_oscap_release_frames_them(opens, closes):
    def framed(name, body):
        rule = f"'{PREFIX}{name}'"
        return (
            f"####\n# BEGIN fix (1 / 2) for {rule}\n####\n"
            f'(>&2 echo "Remediating rule 1/2: {rule}"){opens}\n{body}\n'
            f"{closes}# END fix for {rule}\n\n"
        )

    missing = f"""(>&2 echo "FIX FOR THIS RULE '{PREFIX}b' IS MISSING!")"""
    generated = framed("a", "f() (\n  true\n)") + framed("b", missing)
    assert read_fixes(generated) == {f"{PREFIX}a": "f() (\n  true\n)\n", f"{PREFIX}b": None}
