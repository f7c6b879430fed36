"""Writing to the user: colour on a terminal, plain on a pipe, and never the target's escapes."""

import contextlib
import os
import sys
import threading
import time
import traceback
from typing import Any, TextIO

import click

from torchdbg.render.text import escaped

TRACEBACK_VARIABLE = "TORCHDBG_TRACEBACK"

_tickers: list[tuple[threading.Thread, threading.Event]] = []


class Styled(str):
    """Text that is already safe, and may hold our own colour codes."""


def safe(text: str) -> str:
    return text if isinstance(text, Styled) else escaped(text)


def style(text: str, **how: Any) -> Styled:
    return Styled(click.style(safe(text), **how))


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def uses_colour(stream: TextIO) -> bool:
    return can_redraw(stream) and not os.environ.get("NO_COLOR")


def redraw(text: str) -> None:
    """Replace the last line of the terminal that our progress goes to."""
    sys.stderr.write(f"\r{text}\x1b[K")
    sys.stderr.flush()


def tick() -> None:
    """On a terminal, count the seconds of a long job until the next thing is written."""
    _stop_ticking()
    if uses_colour(sys.stdout):
        done = threading.Event()
        thread = threading.Thread(target=_count_seconds, args=[done], daemon=True)
        _tickers.append((thread, done))
        thread.start()


def _count_seconds(done: threading.Event) -> None:
    started = time.monotonic()
    with contextlib.suppress(OSError):
        while not done.wait(1):
            os.write(1, f"\r  {time.monotonic() - started:.0f} s, Ctrl-C cancels".encode())
        if time.monotonic() - started >= 1:
            os.write(1, b"\r\x1b[K")


def _stop_ticking() -> None:
    while _tickers:
        thread, done = _tickers.pop()
        done.set()
        thread.join()


def write(stream: TextIO, *parts: str) -> None:
    _stop_ticking()
    text = "".join(map(safe, parts)) + "\n"
    text = text if uses_colour(stream) else click.unstyle(text)
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def say(*parts: str) -> None:
    write(sys.stdout, *parts)


def progress(text: str) -> None:
    write(sys.stderr, text)


def error(text: str) -> None:
    write(sys.stderr, style("error: ", fg="red", bold=True), text)


def unexpected(problem: Exception) -> None:
    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(problem)
    if isinstance(problem, OSError):
        error(str(problem))
    else:
        error(
            f"torchdbg itself failed ({type(problem).__name__}: {problem}). "
            f"Set {TRACEBACK_VARIABLE}=1 to see where."
        )
