"""The attributes and methods of a tensor that need no code to run."""

from __future__ import annotations

from collections.abc import Sequence

from torchdbg.errors import TorchdbgError
from torchdbg.values import views
from torchdbg.values.elements import element
from torchdbg.values.memory import Read
from torchdbg.values.model import Tensor, Text, Value
from torchdbg.values.plain import Missing, NeedsPython, Size, Symbol, show


def attribute(tensor: Tensor, name: str) -> Value:
    """`tensor.name`, ready to show."""
    return show(plain_attribute(tensor, name))


def plain_attribute(tensor: Tensor, name: str) -> object:
    """`tensor.name`, ready to compute with."""
    is_torch = tensor.device != "numpy"
    match name:
        case "shape":
            return Size(_shape(tensor)) if is_torch else _shape(tensor)
        case "ndim":
            return len(_shape(tensor))
        case "dtype":
            # A numpy dtype also equals strings and classes, so it is only shown.
            return Symbol.dtype(tensor.dtype) if is_torch else Text(f"dtype({tensor.dtype!r})")
        case "itemsize":
            return tensor.itemsize
        case "T":
            return views.transpose(tensor)
        case "size" if not is_torch:
            return tensor.numel
        case "device" if is_torch:
            return Symbol.device(tensor.device)
        case "is_cpu" | "is_cuda" | "is_meta" if is_torch:
            return tensor.device.partition(":")[0] == name.removeprefix("is_")
        case "layout" if is_torch and tensor.layout.startswith(("strided", "sparse_")):
            return Symbol(f"torch.{tensor.layout}")
        case "requires_grad" if is_torch:
            return tensor.requires_grad
        case "data" if is_torch:
            return views.detach(tensor)
    raise NeedsPython(f"reading .{name} of {'a tensor' if is_torch else 'an array'}")


def call_method(read: Read, tensor: Tensor, name: str, arguments: Sequence[object] = ()) -> object:
    """`tensor.name(*arguments)`, ready to compute with."""
    if name == "item" and not arguments:
        return element(read, tensor)
    if tensor.device != "numpy":
        match name, arguments:
            case "size", []:
                return Size(_shape(tensor))
            case "size", [int(dim)]:
                return _at(_shape(tensor), dim)
            case "stride", []:
                return _strides(tensor)
            case "stride", [int(dim)]:
                return _at(_strides(tensor), dim)
            case "dim" | "ndimension", []:
                return len(_shape(tensor))
            case "numel" | "nelement", []:
                _shape(tensor)
                return tensor.numel
            case "is_contiguous", []:
                return _is_contiguous(tensor)
            case "detach", []:
                return views.detach(tensor)
    raise NeedsPython(f"calling {name}()")


def _is_contiguous(tensor: Tensor) -> bool:
    expected = 1
    for size, stride in reversed(list(zip(_shape(tensor), _strides(tensor), strict=True))):
        if size > 1 and stride != expected:
            return tensor.numel == 0
        expected *= size
    return True


def symbol_attribute(symbol: Symbol, name: str) -> object:
    """Of a dtype or a device."""
    if symbol.is_dtype and name in ("is_floating_point", "is_complex"):
        return ("float" if name == "is_floating_point" else "complex") in symbol.text
    if name == "type" and symbol.text.startswith("device("):
        return symbol.text.split("'")[1]
    raise NeedsPython(f"reading .{name} of {symbol.text}")


def length(tensor: Tensor) -> int:
    if not _shape(tensor):
        raise TorchdbgError("a 0-d tensor has no len()")
    return tensor.shape[0]


def _shape(tensor: Tensor) -> tuple[int, ...]:
    if not tensor.has_shape:
        raise NeedsPython("finding this tensor's shape")
    return tensor.shape


def _strides(tensor: Tensor) -> tuple[int, ...]:
    if len(_shape(tensor)) != len(tensor.strides):
        raise TorchdbgError(f"a {tensor.layout} tensor has no strides")
    return tensor.strides


def _at(numbers: tuple[int, ...], dim: int) -> int:
    if not -len(numbers) <= dim < len(numbers):
        raise Missing(f"dimension {dim} is out of range for a {len(numbers)}-d tensor")
    return numbers[dim]
