"""Common methods, answered from memory: `hx[0]`, `x.size(1) == 32`, `bias.has_value()`.

gdb would otherwise call into the target, which can deadlock, and fails for inlined methods.
"""

from collections.abc import Callable
from typing import Any

import gdb
import gdb.xmethod

from torchdbg.gdb.inside import containers
from torchdbg.values.memory import ReadError
from torchdbg.values.model import Tensor, Text
from torchdbg.values.tensors import TensorReader, TorchLayout

_Method = Callable[..., Any]


class _Worker(gdb.xmethod.XMethodWorker):
    def __init__(self, method: _Method, arity: int) -> None:
        self._method = method
        self._arity = arity

    def get_arg_types(self) -> Any:
        return gdb.lookup_type("long") if self._arity else None

    def __call__(self, *arguments: Any) -> Any:
        this, *numbers = arguments
        return self._method(this.dereference(), *map(int, numbers))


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
    return (first + index).dereference()


def _held(optional: gdb.Value) -> gdb.Value:
    inside = containers.contained(optional)
    if inside is None:
        raise gdb.GdbError("the optional is empty")
    return inside


_SEQUENCE_METHODS: dict[str, tuple[_Method, int]] = {
    "operator[]": (_element, 1),
    "at": (_element, 1),
    "size": (lambda value: containers.span(value)[1], 0),
    "empty": (lambda value: containers.span(value)[1] == 0, 0),
    "front": (lambda value: _element(value, 0), 0),
    "back": (lambda value: _element(value, containers.span(value)[1] - 1), 0),
}
_OPTIONAL_METHODS: dict[str, tuple[_Method, int]] = {
    "has_value": (lambda value: containers.contained(value) is not None, 0),
    "value": (_held, 0),
    "operator*": (_held, 0),
}


class _Matcher(gdb.xmethod.XMethodMatcher):
    def __init__(self, layout: TorchLayout) -> None:
        super().__init__("torchdbg")
        self._layout = layout
        tensor = self._tensor
        self._tensor_methods: dict[str, tuple[_Method, int]] = {
            "size": (lambda value, index: _at(tensor(value).shape, index), 1),
            "stride": (lambda value, index: _at(tensor(value).strides, index), 1),
            "dim": (lambda value: len(tensor(value).shape), 0),
            "numel": (lambda value: tensor(value).numel, 0),
            "requires_grad": (lambda value: tensor(value).requires_grad, 0),
            "defined": (lambda value: not isinstance(self._decode(value), Text), 0),
        }

    def _decode(self, value: gdb.Value) -> object:
        return TensorReader(_read, self._layout).tensor(containers.tensor_impl(value))

    def _tensor(self, value: gdb.Value) -> Tensor:
        tensor = self._decode(value)
        if not isinstance(tensor, Tensor):
            raise gdb.GdbError("the tensor is undefined or not initialised")
        return tensor

    def match(self, class_type: gdb.Type, method_name: str) -> Any:
        if containers.is_tensor(class_type):
            methods = self._tensor_methods
        elif containers.is_sequence(class_type):
            methods = _SEQUENCE_METHODS
        elif containers.class_name(class_type) in containers.OPTIONALS:
            methods = _OPTIONAL_METHODS
        else:
            return None
        return _Worker(*methods[method_name]) if method_name in methods else None


def register(layout: dict[str, Any]) -> None:
    gdb.xmethod.register_xmethod_matcher(None, _Matcher(TorchLayout.from_json(layout)), True)
