"""The example of docs/internals/tracing.md works as told, and the page names real modules."""

import re
from pathlib import Path

from gemma_forge import on_host
from gemma_forge.on_host.tracing.steps import Author
from tests.support.trees import OpenChange, shell

PAGE = Path(__file__).parents[2] / "docs/internals/tracing.md"
BEFORE = "PASS_MAX_DAYS 99999\nUMASK 022\n"


def run_the_fix():
    Path("login.defs").write_text(BEFORE)
    change = OpenChange("store")
    change.fix("echo 'FAIL_DELAY 4' >> login.defs")
    return change


def test_the_fix_is_one_step_with_both_texts_in_the_vault():
    change = run_the_fix()

    [step] = change.journal.steps()

    assert (step.author, step.fix) == (Author.FIX, 1)
    assert change.vault.text(step.before.content).decode() == BEFORE
    assert change.vault.text(step.after.content).decode() == f"{BEFORE}FAIL_DELAY 4\n"


def test_the_administrators_edit_stays_even_if_the_restore_is_repeated_from_the_disk():
    change = run_the_fix()
    shell("sed -i s/99999/60/ login.defs")

    for _ in range(2):
        change.reload()
        assert change.restore() == []
        assert Path("login.defs").read_text() == "PASS_MAX_DAYS 60\nUMASK 022\n"

    assert change.notices() == {}
    [copy, *_] = sorted(Path("store/copies").rglob("login.defs"))
    assert copy.read_text() == "PASS_MAX_DAYS 60\nUMASK 022\nFAIL_DELAY 4\n"


def test_the_modules_that_the_page_names_exist():
    named = set(re.findall(r"`(\w+/\w+\.py)`", PAGE.read_text()))
    assert len(named) > 20
    assert [name for name in named if not (Path(on_host.__file__).parent / name).exists()] == []
