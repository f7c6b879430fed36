"""Values that are held in this process, in the middle of an expression, and how they are shown."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from torchdbg.errors import TorchdbgError
from torchdbg.values.model import Items, Tensor, Text, Unavailable, Value

MOST_ITEMS = 100
MOST_CHARACTERS = 1000
MOST_INT_BITS = 1 << 20


class NeedsPython(TorchdbgError):
    """The answer depends on code that only the target can run."""

    def __init__(self, what: str, hint: str = "") -> None:
        super().__init__(f"{what} would run code in the target, which needs a Python stop{hint}")


class Missing(TorchdbgError):
    """A dimension, an item or an attribute that this value does not have."""


class Size(tuple[int, ...]):
    """A torch.Size."""


class Listed(tuple[object, ...]):
    """An operator's list. It is shown as a list, and equals a shape or a tuple."""


@dataclass(frozen=True)
class Symbol:
    """A dtype or a device. Two are equal if they are shown alike."""

    text: str
    is_dtype: bool = False

    @classmethod
    def dtype(cls, name: str) -> Symbol:
        return cls(f"torch.{name}", is_dtype=True)

    @classmethod
    def device(cls, name: str) -> Symbol:
        kind, _, number = name.partition(":")
        return cls(f"device(type={kind!r}{f', index={number}' if number else ''})")


def show(value: object, show_item: Callable[[object], Value] | None = None) -> Value:
    if isinstance(value, Tensor | Text | Unavailable | Items):
        return value
    if isinstance(value, Symbol):
        return Text(value.text)
    if isinstance(value, tuple | list):
        items = tuple(map(show_item or show, value[:MOST_ITEMS]))
        if isinstance(value, Size):
            return Items("[]", items, len(value), "torch.Size")
        return Items("[]" if isinstance(value, list | Listed) else "()", items, len(value))
    if isinstance(value, str | bytes):
        return show_text(value[:MOST_CHARACTERS], len(value))
    if isinstance(value, int):
        return _show_int(value)
    return Text(repr(value))


def show_text(start: str | bytes, length: int) -> Text:
    if len(start) == length:
        return Text(repr(start))
    return Text(f"{start!r}... ({length} {'characters' if isinstance(start, str) else 'bytes'})")


def _show_int(value: int) -> Text:
    bits = value.bit_length()
    if bits > MOST_INT_BITS:
        return Text(f"<{'negative ' if value < 0 else ''}int of {bits} bits>")
    # Python refuses to print a very long int, so divide the tail away first.
    dropped = max(0, int(bits * math.log10(2)) - MOST_CHARACTERS - 1)
    digits = str(abs(value) // 10**dropped)
    total = len(digits) + dropped
    if total <= MOST_CHARACTERS:
        return Text(repr(value))
    return Text(f"{'-' if value < 0 else ''}{digits[:MOST_CHARACTERS]}... ({total} digits)")
