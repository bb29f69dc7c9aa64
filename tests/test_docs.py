"""The docs name no source file, page or heading that does not exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
OF_VLLM = {"modelopt.py"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_python_file_that_a_page_names_exists(page):
    folders = ("gemma_forge", "tests", "benchmarks", "infra")
    files = tuple(f"/{p.relative_to(ROOT)}" for f in folders for p in (ROOT / f).rglob("*.py"))
    named = set(re.findall(r"`([\w/]+\.py)`", prose(page))) - OF_VLLM
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


@each_page
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
