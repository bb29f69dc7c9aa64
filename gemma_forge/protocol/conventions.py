"""Paths, periods and limits that the helper acts on and the controller also checks or reports."""

from __future__ import annotations

import re

STORE = "/var/lib/gemma-forge"  # holds the open checkpoint and the kept changes
COPY_DAYS = 30  # how long the host keeps its copies of what a restore removed or overwrote
DAYS_AHEAD = 7  # a password or an account that expires within these days counts as a fault
MAXIMUM_AGE = "var_accounts_maximum_age_login_defs"  # the content's value for a password's life

# The name of a unit or a package. No command can take it for an option.
PLAIN_NAME = re.compile(r"\w[\w@.:+-]*")


def app_data_fault(path: str, real_path: str) -> str | None:
    """Say why a path cannot be declared as the app's data, or return None if it can.

    The content of the app's data is never restored. `real_path` is the path with the host's
    symbolic links resolved.
    """
    if not path.startswith("/"):
        return f"{path!r} is not a full path on the target"
    if real_path in ("/", "/etc", "/usr"):
        named = path if path == real_path else f"{path}, which is {real_path},"
        return f"with {named} as data, no change could be restored"
    return None
