"""Tests wait for conditions, never for time to pass."""

import time

DEADLINE_SECONDS = 90  # Only a failing test waits this long.


def until(condition, what):
    """Return the condition's first true result."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)
    return result
