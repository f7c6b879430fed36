"""What the watcher is to stop for, laid out as it reads it."""

import os
from dataclasses import dataclass

from torchdbg.operators import wire
from torchdbg.operators.conditions import Node

ANY_NAN = -1


@dataclass(frozen=True)
class BreakOrder:
    number: int
    name: str
    overload: str | None
    condition: Node | None


@dataclass(frozen=True)
class WatchOrder:
    number: int
    storage: int
    span: range


@dataclass(frozen=True)
class Orders:
    breakpoints: tuple[BreakOrder, ...] = ()
    watches: tuple[WatchOrder, ...] = ()
    # The number of the first NaN or inf to stop for, ANY_NAN, or 0 for none.
    first_nan: int = 0

    def encode(self, address: int) -> bytes:
        """The bytes that go at this address. They begin with the Orders structure."""
        data = bytearray(wire.ORDERS.size)

        def put(part: bytes) -> int:
            start = len(data)
            data.extend(part + bytes(-len(part) % 8))
            return address + start

        def text(value: str) -> int:
            return put(os.fsencode(value) + b"\0")

        def nodes(node: Node) -> bytes:
            operands = b"".join(map(nodes, node.operands))
            value = text(node.value) if isinstance(node.value, str) else node.value
            payload = wire.as_bits(value) if isinstance(value, float) else value
            return wire.NODE.pack(node.op, 1 + len(operands) // wire.NODE.size, payload) + operands

        breakpoints = b"".join(
            wire.BREAKPOINT.pack(
                each.number,
                text(each.name),
                0 if each.overload is None else text(each.overload),
                put(nodes(each.condition)) if each.condition else 0,
            )
            for each in self.breakpoints
        )
        # With no checksum yet, the watcher reports its first look, and the debugger compares.
        watches = b"".join(
            wire.WATCH.pack(each.number, each.storage, each.span.start, len(each.span), 0)
            for each in self.watches
        )
        head = len(self.breakpoints), put(breakpoints), len(self.watches), put(watches)
        wire.ORDERS.pack_into(data, 0, *head, self.first_nan)
        return bytes(data)
