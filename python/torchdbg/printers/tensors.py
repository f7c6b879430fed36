"""The printer of a tensor, and the slices that are its children."""

import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

import gdb

from torchdbg.errors import TorchdbgError
from torchdbg.gdb.inside import containers
from torchdbg.printers import inferior, summary
from torchdbg.printers.base import Children, Tree
from torchdbg.values import elements, views
from torchdbg.values.model import Tensor, Text, Unavailable

_MOST_CHILDREN = 100

# A child must be a gdb.Value, and a slice exists only here. So it gets a made-up value that holds
# a number in place of the pointer. No address is so high, and no number is used twice.
_slices: dict[int, "View"] = {}
_handles = itertools.count(0x7D_B6 << 48)
gdb.events.cont.connect(lambda _: _slices.clear())


class View(NamedTuple):
    tensor: Tensor
    # For a group of rows, the index that the first has in the whole.
    first: int = 0


def stand_in(view: View, kind: gdb.Type) -> gdb.Value:
    _slices[handle := next(_handles)] = view
    kind = kind.strip_typedefs().unqualified()
    if kind.sizeof != 8:  # The file has only the class's name.
        kind = gdb.lookup_type("unsigned long")
    return gdb.Value(struct.pack("<Q", handle), kind)


def is_stand_in(value: gdb.Value) -> bool:
    kind = value.type
    is_word = kind.code == gdb.TYPE_CODE_INT and kind.sizeof == 8
    return bool(_slices) and is_word and not value.is_lazy and int(value) in _slices


def decode(value: gdb.Value) -> View | str:
    """The tensor, or what to say instead."""
    impl = int(value) if is_stand_in(value) else containers.tensor_impl(value)
    if impl in _slices:
        return _slices[impl]
    try:
        found = inferior.reader().tensor(impl)
    except TorchdbgError as error:
        return f"<cannot decode tensors: {error}>"
    if isinstance(found, Text):
        return found.text
    if isinstance(found, Unavailable):
        return f"<{found.reason}>"
    assert isinstance(found, Tensor)
    return View(found)


class TensorPrinter(Tree):
    def __init__(self, view: View, kind: gdb.Type, remark: str) -> None:
        super().__init__()
        self._tensor, self._first = view
        self._kind = kind
        self._remark = remark
        self._line: str | None = None

    def line(self) -> str:
        self._line = self._line or summary.line(inferior.read, self._tensor, self.is_text)
        return self._line + self._remark

    def items(self) -> Children:
        tensor = self._tensor
        if self.is_text or tensor.unreadable or not tensor.shape or not tensor.numel:
            return
        step = 1
        while step * _MOST_CHILDREN < tensor.shape[0]:
            step *= _MOST_CHILDREN
        for start in range(0, tensor.shape[0], step):
            first = self._first + start
            if step == 1:
                yield f"[{first}]", self._row(views.index(tensor, start))
            else:
                rows = views.index(tensor, slice(start, start + step))
                yield f"[{first}:{first + rows.shape[0]}]", stand_in(View(rows, first), self._kind)

    def _row(self, row: Tensor) -> gdb.Value:
        if row.shape or elements.is_complex(row):
            return stand_in(View(row), self._kind)
        try:
            number = elements.element(inferior.read, row)
        except TorchdbgError:
            return stand_in(View(row), self._kind)  # Its line says why.
        if isinstance(number, float) and row.itemsize < 8:
            return gdb.Value(struct.pack("<f", number), gdb.lookup_type("float"))
        assert not isinstance(number, complex)
        return gdb.Value(number)


class Slice(gdb.Function):
    """Index a tensor as Python does: $slice(_input, "0, :2") or $slice(_input, 0, 5)."""

    def __init__(self) -> None:
        super().__init__("slice")

    def invoke(self, *arguments: gdb.Value) -> gdb.Value:
        value = containers.plain(arguments[0]) if arguments else None
        if value is None or not (is_stand_in(value) or containers.is_tensor(value.type)):
            raise gdb.GdbError('give a tensor and its indices: $slice(_input, "0, :2")')
        view = decode(value)
        if isinstance(view, str):
            raise gdb.GdbError(view)
        try:
            parts = tuple(part for each in arguments[1:] for part in _subscript(each))
            return stand_in(View(views.index(view.tensor, parts)), value.type)
        except ValueError:
            raise gdb.GdbError("an index is an integer, START:STOP:STEP, None or ...") from None
        except TorchdbgError as error:
            raise gdb.GdbError(str(error)) from None


def _subscript(argument: gdb.Value) -> Iterator[object]:
    if argument.type.strip_typedefs().code != gdb.TYPE_CODE_ARRAY:
        yield int(containers.plain(argument))
        return
    for word in map(str.strip, argument.string().split(",")):
        if word in ("...", "None"):
            yield None if word == "None" else Ellipsis
        elif word.count(":") in (1, 2):
            yield slice(*(int(each) if each.strip() else None for each in word.split(":")))
        else:
            yield int(word)
