"""The header that keeps a fix away from a waiver's exceptions, run by bash on scratch files."""

import subprocess
from pathlib import Path

import pytest

from gemma_forge.engine.exceptions import sparing

FOLDERS = ("my drop", "my drop/below", "my dropped", "other")


@pytest.mark.parametrize(
    "script",
    [
        'chmod +t "$PWD"/* "$PWD"/*/*',
        'find "$PWD" -mindepth 1 -type d -exec chmod +t {} \\;',
        'find "$PWD" -mindepth 1 -type d -exec chmod +t {} +',
        'echo "$PWD" | xargs -I @ find @ -mindepth 1 -type d -exec chmod +t {} +',
        "find * -type d -print0 | xargs -0 -n1 chmod +t",
        'for folder in * */*; do bash -c \'chmod +t "$1"\' - "$folder"; done',
    ],
)
def test_a_fix_passes_over_an_excepted_folder_and_all_below_it(script):
    for name in FOLDERS:
        Path(name).mkdir()
    spared = sparing(script, [str(Path("my drop").resolve())])
    subprocess.run(["bash", "-c", spared], check=True)
    assert [name for name in FOLDERS if Path(name).stat().st_mode & 0o1000] == list(FOLDERS[2:])


def test_an_edit_that_names_an_excepted_account_is_passed_over():
    Path("rights").write_text("bkup yes\nbkup2 yes\njoe (bkup) yes\n")
    script = 'for name in bkup bkup2 "joe (bkup)"; do sed -i "/^$name /s/yes/no/" rights; done'
    subprocess.run(["bash", "-c", sparing(script, ["bkup"])], check=True)
    assert Path("rights").read_text() == "bkup yes\nbkup2 no\njoe (bkup) no\n"


def test_a_header_is_replaced_and_never_doubled():
    first = sparing("true", ["one"])
    assert sparing(first, ["other"]) == sparing("true", ["other"])
    assert sparing(first, []) == "true"
