"""Write a file on the controller so that a reader sees all of the old content or all of the new."""

import tempfile
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Write the data beside `path`, and then rename it into place. A failure raises OSError.

    An existing file keeps its mode, and a symbolic link keeps pointing to it. A new file can be
    read only by its owner, because most of what we write lists a host's weak points.
    """
    target = path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.write_bytes(data)
        draft.chmod(target.stat().st_mode if target.exists() else 0o600)
        draft.replace(target)
