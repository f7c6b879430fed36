"""An object's items or attributes, from memory. Its twin for a Python stop is agent/members.py."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice

from torchdbg.errors import TorchdbgError
from torchdbg.values.cpython.attributes import MODULE_STORES, get_attribute
from torchdbg.values.cpython.describe import as_text, describe, slot_names
from torchdbg.values.cpython.heap import DICTS, SEQUENCES, SETS, Heap, Ref
from torchdbg.values.model import Member


def members(heap: Heap, ref: Ref, start: int, stop: int) -> Iterator[Member]:
    kind = heap.kind(ref)
    if kind in DICTS:
        for key, value in islice(heap.pairs(ref), start, stop):
            name = as_text(describe(heap, key))
            is_literal = heap.type_name(key) in ("str", "int")
            yield Member(name, describe(heap, value), f"[{name}]" if is_literal else None)
    elif kind in SEQUENCES:
        for position in range(heap.size(ref) or 0)[start:stop]:
            name = f"[{position}]"
            yield Member(name, describe(heap, heap.item(ref, position)), name)
    elif kind in SETS:
        for position, item in islice(enumerate(heap.items(ref)), start, stop):
            yield Member(f"[{position}]", describe(heap, item), None)
    else:
        found = sorted(_attributes(heap, ref).items(), key=lambda each: each[0].startswith("_"))
        for name, held in found[start:stop]:
            yield Member(name, describe(heap, held), f".{name}" if name.isidentifier() else None)


def _attributes(heap: Heap, ref: Ref) -> dict[str, object]:
    own = heap.classes.attributes(ref.address)
    found: dict[str, object] = {}
    for store in filter(None, map(own.get, MODULE_STORES)):
        if heap.classes.kind(store) in DICTS:
            found |= {name: Ref(each) for name, each in heap.classes.names_in(store).items()}
    for name in slot_names(heap, ref.address):
        with contextlib.suppress(TorchdbgError):  # It is not set.
            found[name] = get_attribute(heap, ref, name)
    return found | {name: Ref(each) for name, each in own.items()}
