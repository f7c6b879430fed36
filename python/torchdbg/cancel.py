"""Cooperative cancellation.

A KeyboardInterrupt can strike between any two writes to the target, so front ends turn Ctrl-C
into `request()`, and long operations call `check()` where it is safe to give up.
"""

from torchdbg.errors import Cancelled

_requested = False


def request() -> None:
    global _requested
    _requested = True


def take() -> bool:
    """Return whether cancellation was requested, and forget the request."""
    global _requested
    was_requested, _requested = _requested, False
    return was_requested


def check() -> None:
    if take():
        raise Cancelled
