"""The examples in docs/internals/code.md, which tests run as they stand."""

from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/internals/code.md"


def example(path):
    """Return the block of code whose first line is a comment with this path."""
    _, heading, rest = PAGE.read_text().partition(f"# {path}\n")
    assert heading
    return rest.partition("```")[0]
