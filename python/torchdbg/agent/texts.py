"""The script's objects as text, whatever their size and whatever their own code does."""

from collections.abc import Iterator
from typing import Any

# What the script's code may raise at us. A KeyboardInterrupt is the user's.
FAULTS = (Exception, SystemExit)

_LONGEST = 20_000
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", dict: "{}", set: "{}"}


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except FAULTS:
        return "<its str() raised an error>"


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


def text_of(value: Any) -> str:
    """The start of its repr. Of a dataset in a list, no more is worked out than is shown."""
    text = ""
    try:
        for piece in _pieces(value, ()):
            text += piece
            if len(text) > _LONGEST:
                break
        else:
            return text
    except FAULTS as error:
        return f"<{type(value).__name__}, whose repr raised {error_text(error)}>"
    if type(value) in _BRACKETS:
        return f"{text[:_LONGEST]}... (its length is {len(value)})"
    size = len(value if type(value) in (str, bytes) else text)
    return f"{text[:_LONGEST]}... ({size} characters in all)"


def _pieces(value: Any, owners: tuple[int, ...]) -> Iterator[str]:
    kind = type(value)
    if kind is str or kind is bytes:
        yield repr(value[:_LONGEST])
    elif kind not in _BRACKETS or not value:
        yield repr(value)
    elif id(value) in owners:
        yield "...".join(_BRACKETS[kind])
    else:
        owners = (*owners, id(value))
        yield _BRACKETS[kind][0]
        for position, item in enumerate(value.items() if kind is dict else value):
            yield ", " if position else ""
            if kind is dict:
                yield from _pieces(item[0], owners)
                yield ": "
            yield from _pieces(item[1] if kind is dict else item, owners)
        yield "," * (kind is tuple and len(value) == 1) + _BRACKETS[kind][1]
