"""An object's items or attributes. No property is run, since one may do anything."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

DEFINITIONS = (ModuleType, FunctionType, BuiltinFunctionType, type)

_SEQUENCES = (list, tuple, collections.deque)
_CONTAINERS = (dict, *_SEQUENCES, set, frozenset)
_MODULE_STORES = ("_parameters", "_buffers", "_modules")


def _container_class(value: object) -> Any:
    return next((each for each in _CONTAINERS if issubclass(type(value), each)), None)


def extent(value: object) -> int | None:
    """How many items a container has; None for an object with attributes, and else 0."""
    if base := _container_class(value):
        return int(base.__len__(value))
    return None if not issubclass(type(value), DEFINITIONS) and _attributes(value) else 0


def members(value: Any, start: int, stop: int) -> Iterator[tuple[object, object, str | None]]:
    """Each has a name or a dict's key, a value, and what gives it when written after its owner."""
    base = _container_class(value)
    if base is dict:
        for key, item in list(itertools.islice(value.items(), start, stop)):
            yield (key,), item, f"[{key!r}]" if type(key) in (str, int) else None
    elif base:
        fields = getattr(type(value), "_fields", ())
        page = list(itertools.islice(base.__iter__(value), start, stop))
        for position, item in enumerate(page, start):
            name = fields[position] if position < len(fields) else f"[{position}]"
            yield name, item, f"[{position}]" if base in _SEQUENCES else None
    else:
        found = sorted(_attributes(value).items(), key=lambda each: each[0].startswith("_"))
        for name, item in found[start:stop]:
            yield name, item, f".{name}" if name.isidentifier() else None


def _attributes(value: object) -> dict[str, object]:
    own: dict[Any, Any] = {}
    with contextlib.suppress(Exception):
        own = dict(object.__getattribute__(value, "__dict__"))
    found: dict[Any, object] = {}
    for store in map(own.get, _MODULE_STORES):
        if isinstance(store, dict):
            found |= store
    for space in (vars(each) for each in type(value).__mro__ if "__slots__" in vars(each)):
        for name, slot in space.items():
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # It is not set.
                    found[name] = slot.__get__(value)
    return {name: each for name, each in (found | own).items() if type(name) is str}
