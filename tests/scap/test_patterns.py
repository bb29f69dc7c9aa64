import pytest

from gemma_forge.scap.oval.patterns import Pattern


@pytest.mark.parametrize(
    ("perl", "value", "line"),
    [
        (r"^[\s]*(?i)Option(?-i)[\s]+([^#\s]*)", "4", "Option 4"),
        (r"^a.b[[:blank:]]*=[[:blank:]]*(\d+)\z", "0", "a.b=0"),
        (r"^\s*deny(_log)?\s*perm=any\s*all$", None, "deny perm=any all"),
        (r"^(?:server|pool)\s+\S+.*poll\s+(\d+)", "9", "server <any> poll 9"),
        (r"^\s*\[A\].*(?:\n\s*[^[\s].*)*\n^\s*B[ \t]*=(\d+)", "6", "[A]\nB=6"),
        (r"^[\s]*server.*$", None, "server <any>"),
    ],
)
def test_a_sample_is_a_line_that_the_check_accepts(perl, value, line):
    pattern = Pattern.of(perl)
    assert pattern.sample(value) == line
    assert pattern.captured(line) == (value or "")


def test_a_pattern_that_python_cannot_read_has_no_sample():
    assert Pattern.of(r"^\p{L}+(?<name>x") is None
