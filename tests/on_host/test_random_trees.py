"""Any tree, changed in any way by a fix, is restored to what it was."""

import sys

import pytest

from tests.support import random_changes
from tests.support.trees import OpenChange, picture


@pytest.mark.parametrize(
    ("seed", "is_condensed"), [*((seed, False) for seed in range(6)), (0, True), (1, True)]
)
def test_a_random_tree_comes_back_from_random_changes(seed, is_condensed, tmp_path, request):
    if is_condensed:
        request.getfixturevalue("always_condensing")
    changed = 0
    for number in range(25):
        root = tmp_path / str(number) / "tree"
        root.mkdir(parents=True)
        random_changes.change(root, f"{seed}/{number}", 40)
        expected = picture(root)
        change = OpenChange(root.with_name("store"))
        arguments = (str(root), f"{seed}/{number}/fix", str(5 + 2 * number))
        assert change.run(sys.executable, "-ISB", random_changes.__file__, *arguments).status == 0
        changed += picture(root) != expected
        if number % 2:
            change.reload()

        assert change.restore() == [], number

        assert picture(root) == expected, number
        assert change.notices() == {}, number
        assert (change.restore(), picture(root)) == ([], expected), "a restore can be repeated"
    assert changed > 20
