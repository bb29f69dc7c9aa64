import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemma_forge.on_host.restore.merge import without_edit

TEXTS = st.text("ab:\r\n", max_size=20).map(str.encode)


@pytest.mark.parametrize(
    ("before", "after", "now", "merged"),
    [
        ("a\n", "a\nfix\n", "a\nfix\ntheirs\n", "a\ntheirs\n"),
        ("a\nb\n", "A\nb\n", "A\nB\n", "a\nB\n"),
        ("a\nold\n", "a\n", "a\ntheirs\n", "a\nold\ntheirs\n"),
        ("a\nold\nb\n", "a\nb\n", "a\nold\nb\nc\n", "a\nold\nb\nc\n"),
        ("a", "a\nfix\n", "a\nfix\ntheirs\n", "a\ntheirs\n"),
        ("a\nb", "a\nb\nfix\n", "A\nb\nfix\n", "A\nb"),
        ("a\r\n\xff\r\n", "A\r\n\xff\r\n", "A\r\n\xff\r\nc\r\n", "a\r\n\xff\r\nc\r\n"),
        (
            "{\na\n}\n",
            "{\na\n}\n{\nfix\n}\n",
            "{\na\n}\n{\nb\n}\n{\nfix\n}\n",
            "{\na\n}\n{\nb\n}\n",
        ),
        (
            "{\na\n}\n",
            "{\na\n}\n{\nfix\n}\n",
            "{\na\n}\n{\nfix\n}\n{\nb\n}\n",
            "{\na\n}\n{\nb\n}\n",
        ),
        ("# on 1\n", "# on 2\nfix\n", "# on 3\nfix\ntheirs\n", "# on 3\ntheirs\n"),
        ("", "fix\n", "fix\n# mine\n", "# mine\n"),
        (
            "u:h1:1:0:99\n",
            "u:h1:1:1:60\n",
            "u:h2:2:1:60\nv:h:2:0:99\n",
            "u:h2:2:0:99\nv:h:2:0:99\n",
        ),
    ],
)
def test_the_fixs_lines_go_and_theirs_stay(before, after, now, merged):
    texts = (text.encode("latin-1") for text in (before, after, now))
    assert without_edit(*texts) == (merged.encode("latin-1"), False)


@pytest.mark.parametrize(
    ("before", "after", "now", "merged"),
    [
        ("a=1\nb=1\n", "a=2\nb=2\n", "a=3\nb=2\n", "a=3\nb=1\n"),
        ("a\n", "a\nT=600\n", "a\nT=900\n", "a\nT=900\n"),
        ("a=1\nb\n", "a=2\nb\n", "b\n", "b\n"),
        ("old\n", "", "written anew\n", "written anew\n"),
        ("a\nold\nb\n", "a\nb\n", "c\nd\n", "c\nd\n"),
        ("u:h:1:99\n", "u:h:1:60\n", "u:h:1:30\n", "u:h:1:30\n"),
    ],
)
def test_in_a_conflict_theirs_stays(before, after, now, merged):
    assert without_edit(*(text.encode() for text in (before, after, now))) == (
        merged.encode(),
        True,
    )


@given(TEXTS, TEXTS.filter(bool))
def test_with_no_other_edit_the_text_is_as_before(before, after):
    assert without_edit(before, after, after) == (before, False)


@given(TEXTS, TEXTS)
def test_where_the_fix_changed_nothing_the_text_is_theirs(same, now):
    assert without_edit(same, same, now) == (now, False)


def test_a_long_log_is_merged():
    log = b"".join(b"line %d\n" % (number % 7) for number in range(200_000))
    assert without_edit(log, log + b"fix\n", log + b"fix\n" + log).text == log + log
