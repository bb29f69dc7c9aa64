"""Count the work that a piece of code does, which unlike its time is the same on a busy machine."""

import contextlib
import sys

CHARACTERS_A_STEP = 100


@contextlib.contextmanager
def at_most(limit):
    """Fail after `limit` steps. A step is a call, or 100 characters that a str method handles."""
    steps = 0

    def count(_frame, event, function):
        nonlocal steps
        if event in ("call", "c_call"):
            steps += 1
        if event == "c_call" and isinstance(text := getattr(function, "__self__", None), str):
            steps += len(text) // CHARACTERS_A_STEP
        assert steps <= limit, "it does too much work"

    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)
    assert steps <= limit, "it does too much work"
