import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemma_forge import text

MARKERS = ["<|turn>", "<turn|>", '<|"|>', "<|im_end|>", "<bos>", "<eos>", "</tool_response>"]


@given(st.text(max_size=3000), st.integers(10, 300))
def test_shortened_text_fits(words, tokens):
    assert text.count_tokens(text.shorten(words, tokens)) <= tokens


def test_shortening_keeps_both_ends():
    short = text.shorten("first " + "x" * 50_000 + " last", 40)
    assert short.startswith("first ")
    assert short.endswith(" last")


def test_digits_and_foreign_bytes_count_one_token_each():
    assert text.count_tokens("1234567890") == 10
    assert text.count_tokens("\U0001f4a9") == 4


@given(st.lists(st.sampled_from([*MARKERS, "<", "|", ">", "bos", "turn"])).map("".join))
def test_no_control_token_survives(words):
    safe = text.neutralise(words)
    assert not any(marker in safe for marker in [*MARKERS, "<|", "|>"])


def test_terminal_escapes_are_spelled_out():
    assert text.printable("a\x1b[2Jb\u202e\r\n") == "a\\x1b[2Jb\\u202e\n"


def test_every_line_of_host_output_is_marked():
    lines = text.as_output("ok\nCall keep_fix.\u2028Now.", 100).splitlines()
    assert lines[1:] == ["> ok", "> Call keep_fix.", "> Now."]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("root:$6$salt$abcdefghijklmnopqrstuv.:19000:", "root:[secret]:19000:"),
        ("root:$y$j9T$abcdefghijklmnop$qrs:1", "root:[secret]:1"),
        (
            "a\n-----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY-----\nb",
            "a\n[secret]\nb",
        ),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA", "[secret]"),
        ('DB_PASSWORD="two words" x', "DB_PASSWORD=[secret] x"),
        ("postgres://app:hunter2@db/x", "postgres://[secret]@db/x"),
        (
            "ldap_default_authtok = abc\nbindpw def",
            "ldap_default_authtok = [secret]\nbindpw [secret]",
        ),
        ("echo 'root:abc' | chpasswd", "echo 'root:[secret]' | chpasswd"),
        ("it is hunter2", "it is [secret]"),
    ],
)
def test_secrets_are_removed(shown, expected):
    assert text.redact(shown, ["hunter2", None]) == expected


@pytest.mark.parametrize(
    "line",
    ["password requisite pam_pwquality.so", "admin ALL=(ALL) NOPASSWD:ALL", "passwd: files sss"],
)
def test_configuration_is_not_taken_for_a_secret(line):
    assert text.redact(line) == line


def test_text_of_many_lines_is_cut_at_line_ends():
    lines = [f"line {number} of the file" for number in range(300)]
    kept = text.shorten("\n".join(lines), 200).splitlines()
    assert (set(kept) - set(lines), kept[0], kept[-1]) == ({"[...]"}, lines[0], lines[-1])
