"""What an expression evaluates to, as plain data. Front ends render it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Text:
    """A value that is only shown: a number, a string, a repr."""

    text: str


@dataclass(frozen=True)
class Unavailable:
    """A value that cannot be shown truthfully, and why: "not initialised yet"."""

    reason: str
