"""Download a large file, with a progress bar and a time limit, resuming where a try has ended."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import httpx2
import tenacity
from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from gemma_forge import text
from gemma_forge.errors import ForgeError

SILENCE_SECONDS = 60
PAUSES = (1, 5)  # seconds to wait after each try that brought no new bytes


def download(
    url: str, target: Path, sha256: str | None = None, headers: Mapping[str, str] | None = None
) -> Path:
    """Download the file unless it exists, and check its checksum.

    A failure raises `httpx2.HTTPError`. What has arrived is kept, and the next call resumes there.
    """
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    partial.touch()
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(httpx2.TransportError),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, PAUSES), tenacity.wait_none()),
        stop=tenacity.stop_after_attempt(len(PAUSES) + 1),
        reraise=True,
    )
    retrying(_fetch_while_it_grows, url, partial, headers or {})
    with partial.open("rb") as file:
        intact = not sha256 or hashlib.file_digest(file, "sha256").hexdigest() == sha256
    if not intact:
        partial.unlink()
        raise ForgeError(
            f"The download of {target.name} has the wrong checksum, and was thrown away.",
            "Try again. If that recurs, check what stands between this machine and the source.",
        )
    return partial.rename(target)


def _fetch_while_it_grows(url: str, partial: Path, headers: Mapping[str, str]) -> None:
    """Resume at once after each broken connection, and raise only if one brought no new bytes."""
    while True:
        size_before = partial.stat().st_size
        try:
            return _fetch_rest(url, partial, headers)
        except httpx2.TransportError:
            if partial.stat().st_size <= size_before:
                raise


def _fetch_rest(url: str, partial: Path, headers: Mapping[str, str]) -> None:
    have = partial.stat().st_size
    asked = {**headers, "Accept-Encoding": "identity"} | (
        {"Range": f"bytes={have}-"} if have else {}
    )
    with httpx2.stream(
        "GET", url, headers=asked, follow_redirects=True, timeout=SILENCE_SECONDS
    ) as response:
        if response.status_code == httpx2.codes.RANGE_NOT_SATISFIABLE:
            return  # the last try got everything
        if response.raise_for_status().status_code != httpx2.codes.PARTIAL_CONTENT:
            have = 0
        rest = int(response.headers.get("Content-Length", 0))
        if rest > shutil.disk_usage(partial.parent).free:
            raise OSError(f"{partial.stem} needs {rest >> 20} MB more in {partial.parent}")
        columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        name = TextColumn("{task.description}", markup=False)
        with (
            Progress(name, *columns, console=Console(stderr=True)) as progress,
            partial.open("ab" if have else "wb") as file,
        ):
            total = have + rest if rest else None
            task = progress.add_task(text.printable(partial.stem), total=total, completed=have)
            for block in response.iter_bytes():
                file.write(block)
                progress.advance(task, len(block))
