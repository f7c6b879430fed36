"""Common methods, answered from memory: `hx[0]`, `x.size(1) == 32`, `bias.has_value()`.

gdb would otherwise call into the target, which can deadlock, and fails for inlined methods.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gdb
import gdb.xmethod

from torchdbg.gdb.inside import containers
from torchdbg.values.memory import ReadError
from torchdbg.values.model import Tensor, Text
from torchdbg.values.tensors import TensorReader, TorchLayout

# gdb replaces a method's error with a message that says nothing, so the real one is kept here.
errors: list[str] = []


@dataclass
class _Worker(gdb.xmethod.XMethodWorker):
    method: Callable[..., Any]
    # The result's type, or None for that of the container's items.
    result: str | None
    takes_index: bool = False

    def get_arg_types(self) -> Any:
        return gdb.lookup_type("long") if self.takes_index else None

    def get_result_type(self, *arguments: Any) -> gdb.Type:
        if self.result:
            return gdb.lookup_type(self.result)
        return containers.item_type(arguments[0].type.target())

    def __call__(self, *arguments: Any) -> Any:
        this, *numbers = arguments
        try:
            return self.method(this.dereference(), *map(int, numbers))
        except (gdb.error, gdb.GdbError) as error:
            errors[:] = [str(error)]
            raise gdb.GdbError(str(error)) from error


def _read(address: int, size: int) -> bytes:
    try:
        return bytes(gdb.selected_inferior().read_memory(address, size))
    except (gdb.MemoryError, OverflowError) as error:
        raise ReadError(str(error)) from error


def _at(items: tuple[int, ...], index: int) -> int:
    if not -len(items) <= index < len(items):
        raise gdb.GdbError(f"dimension {index} is out of range for a tensor with {len(items)}")
    return items[index]


def _element(sequence: gdb.Value, index: int) -> gdb.Value:
    first, length = containers.span(sequence)
    if not 0 <= index < length:
        raise gdb.GdbError(f"index {index} is out of range for {length} items")
    return containers.plain((first + index).dereference())


def _operand(iterator: gdb.Value, index: int) -> gdb.Value:
    held = _element(iterator["operands_"], index)["tensor_base_"]
    return held["borrow_" if held["isBorrowed_"] else "own_"]


def _input(iterator: gdb.Value, index: int) -> gdb.Value:
    return _operand(iterator, int(iterator["num_outputs_"]) + index)


def _held(optional: gdb.Value) -> gdb.Value:
    inside = containers.contained(optional)
    if inside is None:
        raise gdb.GdbError("the optional is empty")
    return inside


_SEQUENCE_METHODS = {
    "operator[]": _Worker(_element, None, takes_index=True),
    "at": _Worker(_element, None, takes_index=True),
    "size": _Worker(lambda value: containers.span(value)[1], "long"),
    "empty": _Worker(lambda value: containers.span(value)[1] == 0, "bool"),
    "front": _Worker(lambda value: _element(value, 0), None),
    "back": _Worker(lambda value: _element(value, containers.span(value)[1] - 1), None),
}
_ITERATOR_METHODS = {
    "tensor": _Worker(_operand, "at::TensorBase", takes_index=True),
    "output": _Worker(_operand, "at::TensorBase", takes_index=True),
    "input": _Worker(_input, "at::TensorBase", takes_index=True),
}
_OPTIONAL_METHODS = {
    "has_value": _Worker(lambda value: containers.contained(value) is not None, "bool"),
    "value": _Worker(_held, None),
    "operator*": _Worker(_held, None),
}


class _Matcher(gdb.xmethod.XMethodMatcher):
    def __init__(self, layout: TorchLayout) -> None:
        super().__init__("torchdbg")
        self._reader = TensorReader(_read, layout)
        tensor = self._tensor
        self._tensor_methods = {
            "size": _Worker(lambda value, d: _at(tensor(value).shape, d), "long", True),
            "stride": _Worker(lambda value, d: _at(tensor(value).strides, d), "long", True),
            "dim": _Worker(lambda value: len(tensor(value).shape), "long"),
            "numel": _Worker(lambda value: tensor(value).numel, "long"),
            "requires_grad": _Worker(lambda value: tensor(value).requires_grad, "bool"),
            "defined": _Worker(lambda value: not isinstance(self._decode(value), Text), "bool"),
        }

    def _decode(self, value: gdb.Value) -> object:
        return self._reader.tensor(containers.tensor_impl(value))

    def _tensor(self, value: gdb.Value) -> Tensor:
        tensor = self._decode(value)
        if not isinstance(tensor, Tensor):
            raise gdb.GdbError("the tensor is undefined or not initialised")
        if not tensor.has_shape:
            raise gdb.GdbError(f"the tensor's shape cannot be read: {tensor.unreadable}")
        return tensor

    def match(self, class_type: gdb.Type, method_name: str) -> Any:
        if containers.is_tensor(class_type):
            methods = self._tensor_methods
        elif containers.is_sequence(class_type):
            methods = _SEQUENCE_METHODS
        elif containers.class_name(class_type) in containers.OPTIONALS:
            methods = _OPTIONAL_METHODS
        elif "at::TensorIteratorBase" in containers.lineage(class_type):
            methods = _ITERATOR_METHODS
        else:
            return None
        return methods.get(method_name)


def register(layout: dict[str, Any]) -> None:
    gdb.xmethod.register_xmethod_matcher(None, _Matcher(TorchLayout.from_json(layout)), True)
