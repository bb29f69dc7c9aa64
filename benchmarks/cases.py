"""Choose the hosts on which the `lived-in` and `mending` parts of `make bench` run."""

import sys
import tomllib
from pathlib import Path

LAB_TESTS = Path(__file__).parents[1] / "tests" / "lab"
WITH_LOCAL_SETTINGS = [LAB_TESTS / "local_settings.toml"]
WITH_WORK = [LAB_TESTS / "workload_cases.toml", *sorted(LAB_TESTS.glob("claim_cases/*.toml"))]


def load(files, names=None):
    """Return the files' cases by name: those that are named, or else all."""
    cases = {name: case for file in files for name, case in tomllib.loads(file.read_text()).items()}
    if unknown := [name for name in names or () if name not in cases]:
        sys.exit(f"There is no case {', '.join(unknown)} in {', '.join(map(str, files))}.")
    return {name: cases[name] for name in names or cases}
