"""Which printer a value gets. Importing this puts them all in place."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gdb

from torchdbg.gdb.inside import containers, describe
from torchdbg.printers import inferior, stale, tensors
from torchdbg.printers.base import Children, Tree, Words
from torchdbg.values.memory import ReadError

_MOST_ITEMS = 1000
_FEW_NUMBERS = 32
_WORDED = ("c10::IValue", "c10::Scalar", "c10::SymInt")
_WRAPPERS = ("c10::MaybeOwned", "c10::OptionalArrayRef", "at::OptionalTensorRef", "std::optional")
_LIBRARIES = ("std::", "c10::", "at::", "torch::")
_TUPLES = ("std::tuple", "std::pair")


class _Items(Tree):
    hint = "array"

    def __init__(self, text: str, values: Iterator[gdb.Value]) -> None:
        super().__init__()
        self._text = text
        self._values = list(values)

    def line(self) -> str:
        return self._text

    def items(self) -> Children:
        return ((f"[{index}]", each) for index, each in enumerate(self._values))


def torchdbg(value: gdb.Value) -> Any:
    """`info pretty-printer` shows this name."""
    try:
        kind = value.type.strip_typedefs()
        kind = (kind.target() if stale.is_reference(kind) else kind).strip_typedefs()
        is_ours = tensors.is_stand_in(value) or _is_ours(kind)
        # Another's printer would follow the pointers of a stale container.
        may_mislead = kind.code == gdb.TYPE_CODE_STRUCT and (kind.tag or "").startswith(_LIBRARIES)
        if not (is_ours or may_mislead) or (kind.sizeof < 4096 and value.is_optimized_out):
            return None
        is_stale, strays = False, list[str]()
        with contextlib.suppress(gdb.error, RuntimeError):  # There may be no frame.
            is_stale, strays = stale.check(value)
        if is_stale:
            return Words("<not initialised yet>")
        remark = f"  (but {' and '.join(strays)}: not initialised yet)" * bool(strays)
        return _printer(value, remark) if is_ours else None
    except (gdb.MemoryError, ReadError):
        return Words("<unreadable (uninitialised or freed?)>")
    except (gdb.error, RuntimeError):
        return None  # A release whose members have other names.


def _is_ours(kind: gdb.Type) -> bool:
    if kind.code != gdb.TYPE_CODE_STRUCT:
        return False
    name = containers.class_name(kind)
    if name in (*containers.SEQUENCES, *_WRAPPERS, *_TUPLES, "std::reference_wrapper"):
        # Those of the standard library have printers of their own, where these are installed.
        return not name.startswith("std::") or "at::Tensor" in (kind.tag or "")
    return name in _WORDED or containers.is_tensor(kind)


def _printer(value: gdb.Value, remark: str) -> Any:
    value = containers.plain(value)
    name = containers.class_name(value.type)
    if tensors.is_stand_in(value) or containers.is_tensor(value.type):
        view = tensors.decode(value)
        if isinstance(view, str):
            return Words(view + remark)
        return tensors.TensorPrinter(view, value.type, remark)
    if name in _WRAPPERS:
        inside = _unwrapped(name, value)
        if inside is None:
            return Words("nullopt" + remark)
        return _printer(inside, remark) or Words(inside.format_string() + remark)
    if name in _TUPLES:
        pair = name == "std::pair"
        items = iter((value["first"], value["second"])) if pair else containers.tuple_items(value)
        return _Items(name + remark, items)
    if containers.is_sequence(value.type):
        return _sequence(name, value, remark)
    if name not in _WORDED:
        return None
    described = describe.describe(value)
    if "tensor" in described:
        return _printer(value["payload"]["as_tensor"], remark)
    return Words(described.get("text", f"<{described.get('unavailable')}>") + remark)


def _unwrapped(name: str, value: gdb.Value) -> gdb.Value | None:
    match name:
        case "c10::MaybeOwned":
            return value["borrow_" if value["isBorrowed_"] else "own_"]
        case "at::OptionalTensorRef":
            return value["ref_"]
        case "c10::OptionalArrayRef":
            return containers.contained(value["wrapped_opt_array_ref"])
    return containers.contained(value)


def _sequence(name: str, value: gdb.Value, remark: str) -> Words | Tree:
    first, length = containers.span(value)
    kind = first.type.strip_typedefs().target().strip_typedefs()
    if not 0 <= length < 1 << 36:
        return Words("<not a valid list (uninitialised or freed?)>")
    if length:
        inferior.read(int(first + length) - 1, 1)
    items = ((first + index).dereference() for index in range(min(length, _MOST_ITEMS)))
    if kind.code == gdb.TYPE_CODE_INT and length <= _FEW_NUMBERS:
        return Words(f"{[int(each) for each in items]}{remark}")
    cut = f" (the first {_MOST_ITEMS})" * (length > _MOST_ITEMS)
    return _Items(f"{name} of length {length}{cut}{remark}", items)


def _go_first(_event: object = None) -> None:
    """gdb asks each file's printers in turn, and libstdc++'s would show a stale vector."""
    for objfile in gdb.objfiles()[:1]:
        if torchdbg not in objfile.pretty_printers:
            objfile.pretty_printers.insert(0, torchdbg)


gdb.pretty_printers.append(torchdbg)
gdb.events.new_objfile.connect(_go_first)
_go_first()
tensors.Slice()
