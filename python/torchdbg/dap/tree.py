"""Values as a tree that opens a page at a time. A tensor opens by dimension."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from torchdbg.render.values import ValueRenderer
from torchdbg.session.process import Process
from torchdbg.values import views
from torchdbg.values.model import Items, Member, Record, Tensor, Text, Value

_PRIMARY = re.compile(r"[\w.]+(\[[^\[\]]*\]|->|[\w.])*")


@dataclass(frozen=True)
class Entry:
    name: str
    value: Value
    # What evaluates to it in its frame, if anything does.
    expression: str | None = None
    # How it is shown, if not as its value is.
    text: str | None = None
    # It is a row or an element of a tensor, not a tensor in its own right.
    is_part: bool = False
    # What it opens to, if that is not its value's members.
    entries: Callable[[], list[Entry]] | None = None
    # It is worked out only when the user asks.
    is_lazy: bool = False


@dataclass(frozen=True)
class Branches:
    named: Callable[[], list[Entry]] | None = None
    named_count: int | None = None
    # Takes a start and a stop.
    indexed: Callable[[int, int], list[Entry]] | None = None
    indexed_count: int = 0


def branches(process: Process, entry: Entry) -> Branches | None:
    value = entry.value
    if entry.entries:
        return Branches(entry.entries)
    if isinstance(value, Tensor):
        return _of_tensor(process, entry, value)
    if isinstance(value, Text | Items | Record) and (inside := value.inside):

        def page(start: int, stop: int) -> list[Entry]:
            return [_under(entry, each) for each in process.values.members(inside, start, stop)]

        if inside.length is None:
            return Branches(lambda: page(0, 1 << 62))
        return Branches(indexed=page, indexed_count=inside.length)
    if isinstance(value, Items):
        held = [Member(f"[{i}]", each, f"[{i}]") for i, each in enumerate(value.items)]
    elif isinstance(value, Record):
        held = [Member(name, each, None) for name, each in value.fields]
    else:
        return None
    unread = Entry("...", Text(f"{value.total - len(held)} more, which were not read"))
    entries = [_under(entry, each) for each in held] + [unread] * (value.total > len(held))
    return Branches(lambda: entries, len(entries)) if held else None


def _under(owner: Entry, member: Member) -> Entry:
    return Entry(member.name, member.value, _extended(owner, member.suffix))


def _extended(owner: Entry, suffix: str | None) -> str | None:
    if owner.expression is None or suffix is None:
        return None
    is_primary = _PRIMARY.fullmatch(owner.expression)
    return (owner.expression if is_primary else f"({owner.expression})") + suffix


def _of_tensor(process: Process, entry: Entry, tensor: Tensor) -> Branches | None:
    def rows(start: int, stop: int) -> list[Entry]:
        from torchdbg.values.arrays import to_numpy  # numpy is slow to import.

        positions = range(tensor.shape[0])[start:stop]
        texts: list[str | None] = [None] * len(positions)
        if len(tensor.shape) == 1:
            texts = list(map(str, to_numpy(process.read, views.index(tensor, slice(start, stop)))))
        return [
            Entry(f"[{i}]", views.index(tensor, i), _extended(entry, f"[{i}]"), text, is_part=True)
            for i, text in zip(positions, texts, strict=True)
        ]

    has_rows = tensor.shape and tensor.numel and not tensor.unreadable
    count = tensor.shape[0] if has_rows else 0
    if entry.is_part:
        return Branches(indexed=rows, indexed_count=count) if count else None
    details = Entry("details", Text(""), entries=lambda: _details(process, tensor))
    return Branches(lambda: [details], 1, rows if count else None, count)


def _details(process: Process, tensor: Tensor) -> list[Entry]:
    facts: dict[str, object] = {"dtype": tensor.dtype, "device": tensor.device}
    if tensor.has_shape:
        facts |= {"shape": list(tensor.shape), "strides": list(tensor.strides)}
    facts |= {"storage_offset": tensor.storage_offset, "data_ptr": hex(tensor.address)}
    if tensor.device != "numpy":
        facts |= {"requires_grad": tensor.requires_grad, "grad_fn": tensor.grad_fn}
    entries = [Entry(name, Text(str(each))) for name, each in facts.items()]
    if tensor.has_grad:
        entries.append(Entry("grad", process.inspector.tensors.tensor(tensor.grad_impl)))

    def whole_summary() -> list[Entry]:
        renderer = ValueRenderer(process.read, most_scanned=tensor.numel)
        return [Entry("summary", Text(renderer.one_line(tensor)))]

    return [
        *entries,
        Entry("summary", Text("of every element"), entries=whole_summary, is_lazy=True),
    ]
