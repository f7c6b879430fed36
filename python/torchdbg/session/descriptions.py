"""Values as the agent and gdb's scripts describe them."""

from collections.abc import Callable
from typing import Any

from torchdbg.values.model import Inside, Items, Record, Text, Unavailable, Value


def decode(
    description: dict[str, Any], tensor: Callable[[int], Value], python: Callable[[int], Value]
) -> Value:
    """`tensor` reads a TensorImpl at an address, and `python` an object."""

    def inner(each: dict[str, Any]) -> Value:
        return decode(each, tensor, python)

    inside = Inside(*description["inside"]) if "inside" in description else None
    match description:
        case {"tensor": address}:
            return tensor(address)
        case {"object": address}:
            return python(address)
        case {"items": items, "total": total, "brackets": brackets}:
            return Items(brackets, tuple(map(inner, items)), total, inside=inside)
        case {"fields": fields, "total": total, "label": label}:
            return Record(label, tuple((name, inner(each)) for name, each in fields), total, inside)
        case {"unavailable": reason}:
            return Unavailable(reason)
    return Text(description["text"], inside)
