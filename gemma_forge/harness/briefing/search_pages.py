"""Show the Worker the lines that a search of the host found, one page at a time."""

from collections.abc import Sequence

from gemma_forge.errors import RefusalError
from gemma_forge.protocol.messages.inspection import MOST_FOUND_LINES, FoundLine
from gemma_forge.text import as_output, count_tokens, shorten

PAGE_TOKENS = 800


def page_of(found: Sequence[FoundLine], searched: str, number: int) -> str:
    """Return the page with this number. Each file is named relative to the `searched` path."""
    pages = _pages([_row(line, searched) for line in found])
    if not pages:
        return "No line. Comments, secrets and most lines of private files are not searched."
    if not 0 < number <= len(pages):
        raise RefusalError(f"The pages are 1 to {len(pages)}.")
    more = f", of the first {MOST_FOUND_LINES} lines" if len(found) >= MOST_FOUND_LINES else ""
    shown = as_output("\n".join(pages[number - 1]), 2 * PAGE_TOKENS)
    return f"{shown}\nPage {number} of {len(pages)}{more}."


def _row(line: FoundLine, searched: str) -> str:
    file = line.path.removeprefix(searched).lstrip("/")
    return shorten(f"{file}:{line.number}: {line.text}".lstrip(":"), PAGE_TOKENS // 2)


def _pages(rows: Sequence[str]) -> list[list[str]]:
    pages: list[list[str]] = []
    room = 0
    for row in rows:
        size = count_tokens(f"> {row}\n")
        if size > room:
            pages.append([])
            room = PAGE_TOKENS
        pages[-1].append(row)
        room -= size
    return pages
