"""How each dtype is stored, and the value of a single element."""

from __future__ import annotations

import struct

from torchdbg.errors import TorchdbgError
from torchdbg.values.memory import Memory, Read
from torchdbg.values.model import Tensor

Number = bool | int | float | complex

# Codes for `struct`, which numpy reads alike. A complex number is two of them.
_CODES = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "complex32": "e",
    "complex64": "f",
    "complex128": "d",
}
_UNSIGNED = {1: "B", 2: "H", 4: "I", 8: "Q"}


def storage_code(tensor: Tensor) -> str:
    """The code of one stored number. Types that have none are read as unsigned."""
    code = _CODES.get(tensor.dtype) or _UNSIGNED.get(tensor.itemsize)
    if code is None:
        raise TorchdbgError(f"cannot read elements of type {tensor.dtype}")
    return code


def is_complex(tensor: Tensor) -> bool:
    return tensor.dtype.startswith("complex")


def require_readable(tensor: Tensor) -> None:
    if tensor.unreadable:
        raise TorchdbgError(f"cannot read the tensor's elements: {tensor.unreadable}")


def element(read: Read, tensor: Tensor) -> Number:
    """The value of a tensor with one element, as `item()` gives it."""
    require_readable(tensor)
    if tensor.numel != 1:
        raise TorchdbgError(f"a tensor with {tensor.numel} elements is not a single number")
    size = tensor.itemsize
    data = bytes(size) if tensor.is_zero else Memory(read).read(tensor.address, size)
    return decode(tensor, data)[0]


def decode(tensor: Tensor, data: bytes) -> list[Number]:
    """The values of some of a tensor's elements, from their bytes."""
    size, code = tensor.itemsize, storage_code(tensor)
    if tensor.dtype == "bool":
        return list(map(bool, data))
    stored = struct.unpack(f"<{len(data) // struct.calcsize(code)}{code}", data)
    values: list[Number]
    if is_complex(tensor):
        pairs = zip(stored[::2], stored[1::2], strict=True)
        values = [complex(real, -other if tensor.is_conj else other) for real, other in pairs]
    elif tensor.dtype == "bfloat16":
        wide = bytearray(2 * len(data))
        wide[2::4], wide[3::4] = data[::2], data[1::2]
        values = list(struct.unpack(f"<{len(stored)}f", wide))
    elif tensor.byte_values:
        values = [0.0 if tensor.is_zero else tensor.byte_values[each] for each in data]
    else:
        values = list(stored)
    return [_negated(each, size, code) for each in values] if tensor.is_neg else values


def _negated(value: Number, size: int, code: str) -> Number:
    if isinstance(value, int):  # Integers wrap around.
        wrapped = (-value % 256**size).to_bytes(size, "little")
        return int.from_bytes(wrapped, "little", signed=code.islower())
    return -value
