"""The docs name nothing that does not exist, and the code names no page that does not."""

import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
OF_VLLM = {"modelopt.py"}
SOURCE_FOLDERS = ("gemma_forge", "tests", "benchmarks", "infra")
OTHER_SOURCES = (".ci/run", ".env.example", "Makefile", "pyproject.toml")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """List the page's links within the project, each as its file and its anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def exists(target, anchor):
    return target.exists() and (not anchor or anchor in anchors(target))


@functools.cache
def sources():
    in_folders = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    files = [path for path in in_folders if path.is_file() and path.suffix != ".pyc"]
    return [*files, *(ROOT / name for name in OTHER_SOURCES)]


@each_page
def test_every_python_file_that_a_page_names_exists(page):
    files = [f"/{path.relative_to(ROOT)}" for path in sources() if path.suffix == ".py"]
    named = set(re.findall(r"`([\w/]+\.py)`", prose(page))) - OF_VLLM
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


@each_page
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not exists(*link)] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _ in links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_every_page_that_code_scripts_and_messages_mention_exists():
    """What earlier releases have printed is kept as it was, so it may name pages that are gone."""
    mentions = [
        (source, path, anchor)
        for source in sources()
        if not source.is_relative_to(ROOT / "tests/releases")
        for path, anchor in re.findall(
            r"(?<![\w/])(docs/[\w/-]+\.md)(?:#([\w-]+))?", source.read_text(errors="replace")
        )
    ]
    assert mentions
    assert [(s, path) for s, path, anchor in mentions if not exists(ROOT / path, anchor)] == []
