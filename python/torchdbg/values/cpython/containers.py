"""Subscripts, `len`, `in` and truth, as far as they go without running code."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.values import metadata
from torchdbg.values.cpython.attributes import get_attribute, tensor_for
from torchdbg.values.cpython.describe import as_text, describe
from torchdbg.values.cpython.heap import DICTS, SCALARS, SEQUENCES, SETS, Heap, Ref
from torchdbg.values.elements import element
from torchdbg.values.model import Text
from torchdbg.values.plain import Missing, NeedsPython, Size
from torchdbg.values.views import index

_MODULE_LISTS = ("torch.nn.modules.container.Sequential", "torch.nn.modules.container.ModuleList")
_MODULE_DICT = "torch.nn.modules.container.ModuleDict"
_MOST_SLICED = 1_000_000


def get_item(heap: Heap, value: object, key: object) -> object:
    if tensor := tensor_for(heap, value, "__getitem__"):
        return index(tensor, heap.plain(key))
    if not isinstance(value, Ref):
        return _subscript(value, heap.plain(key))
    kind, definer = heap.kind(value), heap.definer(value, "__getitem__")
    if definer == _MODULE_DICT:
        return get_item(heap, _submodules(heap, value), key)
    if definer in _MODULE_LISTS:
        position = heap.plain(key)
        if isinstance(position, slice):
            raise NeedsPython(f"slicing a {heap.type_name(value)}")
        return _subscript([module for _, module in heap.pairs(_submodules(heap, value))], position)
    if definer is None and kind != "type":
        raise TorchdbgError(f"{heap.type_name(value)!r} object is not subscriptable")
    if kind not in (*SEQUENCES, *DICTS, "str", "bytes"):
        raise NeedsPython(f"{heap.type_name(value)}.__getitem__")
    heap.require_builtin(value, "__getitem__")
    if kind in DICTS:
        return _dict_item(heap, value, key)
    if kind in SCALARS:
        return _subscript(heap.scalar(value.address), heap.plain(key))
    return _sequence_item(heap, value, heap.plain(key))


def length(heap: Heap, value: object) -> int:
    if tensor := tensor_for(heap, value, "__len__"):
        return metadata.length(tensor)
    if isinstance(value, str | bytes | tuple | list):
        return len(value)
    definer = heap.definer(value, "__len__") if isinstance(value, Ref) else None
    if definer is None or not isinstance(value, Ref):
        raise TorchdbgError(f"object of type {heap.type_name(value)!r} has no len()")
    if definer in (*_MODULE_LISTS, _MODULE_DICT):
        return length(heap, _submodules(heap, value))
    size = heap.size(value)
    if size is None:
        raise NeedsPython(f"{heap.type_name(value)}.__len__")
    heap.require_builtin(value, "__len__")
    return size


def truth(heap: Heap, value: object) -> bool:
    if tensor := tensor_for(heap, value, "__bool__"):
        return bool(element(heap.objects.memory.read, tensor))
    if not isinstance(value, Ref):
        return bool(value)
    if heap.definer(value, "__bool__"):
        if heap.kind(value) not in SCALARS:
            raise NeedsPython(f"{heap.type_name(value)}.__bool__")
        heap.require_builtin(value, "__bool__")
        return bool(heap.scalar(value.address))
    return length(heap, value) > 0 if heap.definer(value, "__len__") else True


def contains(heap: Heap, container: object, value: object) -> bool:
    kind = heap.kind(container)
    if isinstance(container, tuple | list):
        return _search(heap, container, value) is not None
    if isinstance(container, Ref):
        if heap.definer(container, "__contains__") == _MODULE_DICT:
            return contains(heap, _submodules(heap, container), value)
        heap.require_builtin(container, "__contains__")
        if kind in SEQUENCES + SETS + DICTS:
            return _search(heap, heap.items(container), value) is not None
    text: Any = heap.plain(container)
    try:
        return heap.plain(value) in text
    except (TypeError, ValueError) as error:
        raise TorchdbgError(str(error)) from None


def _search(heap: Heap, items: Iterable[object], wanted: object) -> int | None:
    """The position of the item that is `wanted` or equals it; None only if there is surely none."""
    doubt: NeedsPython | None = None
    try:
        target = heap.plain(wanted, for_equality=True)
    except NeedsPython as error:
        doubt = error
    is_comparable, is_empty = doubt is None, True
    for position, item in enumerate(items):
        is_empty = False
        if isinstance(item, Ref) and item == wanted:
            return position
        try:
            if is_comparable and heap.plain(item, for_equality=True) == target:
                return position
        except NeedsPython as error:
            doubt = error
    if doubt and not is_empty:
        raise doubt
    return None


def _dict_item(heap: Heap, mapping: Ref, key: object) -> Ref:
    position = _search(heap, heap.items(mapping), key)
    if position is not None:
        return next(islice(heap.pairs(mapping), position, None))[1]
    if heap.definer(mapping, "__missing__"):
        raise NeedsPython(f"the key is missing, and {heap.type_name(mapping)}.__missing__")
    raise TorchdbgError(f"no such key: {as_text(describe(heap, key))}")


def _sequence_item(heap: Heap, sequence: Ref, key: object) -> object:
    kind, size = heap.kind(sequence), heap.objects.size(sequence.address)
    if kind == "torch.Size":
        return _subscript(heap.plain(sequence), key)
    if isinstance(key, int):
        if not -size <= key < size:
            raise TorchdbgError(f"index {key} is out of range for a {kind} of {size} items")
        return heap.item(sequence, key % size)
    if not isinstance(key, slice):
        raise TorchdbgError(f"{kind} indices must be integers or slices")
    chosen = _subscript(range(size), key)
    if len(chosen) > _MOST_SLICED:
        raise TorchdbgError(f"a slice of {len(chosen)} items is too long")
    items = [heap.item(sequence, position) for position in chosen]
    return items if kind == "list" else tuple(items)


def _subscript(value: Any, key: object) -> Any:
    if isinstance(value, Text):
        raise NeedsPython(f"a subscript on {value.text}")
    try:
        result = value[key]
    except IndexError as error:
        raise Missing(str(error)) from None
    except (TypeError, ValueError) as error:
        raise TorchdbgError(str(error)) from None
    return Size(result) if isinstance(value, Size) and isinstance(key, slice) else result


def _submodules(heap: Heap, module: Ref) -> Ref:
    modules = get_attribute(heap, module, "_modules")
    if not isinstance(modules, Ref) or heap.kind(modules) not in DICTS:
        raise NeedsPython(f"looking into a {heap.type_name(module)}")
    return modules
