"""numpy arrays and scalars, as Tensors. These offsets are numpy's public C ABI, in 1.x and 2.x."""

from __future__ import annotations

from dataclasses import replace

from torchdbg.values.memory import Memory, ReadError
from torchdbg.values.model import Tensor

_DATA, _NDIM, _SHAPE, _STRIDES, _DESCR = 16, 24, 32, 40, 56
_TYPE_CHARACTER = 25  # In the descriptor; the byte order follows it.
_SCALAR_VALUE = 16
_MOST_DIMS = 64

_DTYPES = {
    "?": ("bool", 1),
    **{code: (f"int{8 * size}", size) for code, size in zip("bhilq", (1, 2, 4, 8, 8), strict=True)},
    **{
        code: (f"uint{8 * size}", size) for code, size in zip("BHILQ", (1, 2, 4, 8, 8), strict=True)
    },
    "e": ("float16", 2),
    "f": ("float32", 4),
    "d": ("float64", 8),
    "F": ("complex64", 8),
    "D": ("complex128", 16),
}


def array(memory: Memory, address: int) -> Tensor | None:
    """None if the elements are not numbers of a type that torch has too."""
    code, order = map(chr, memory.read(memory.word(address + _DESCR) + _TYPE_CHARACTER, 2))
    if code not in _DTYPES:
        return None
    dtype, itemsize = _DTYPES[code]
    ndim = memory.unsigned(address + _NDIM, 4)
    if ndim > _MOST_DIMS:
        raise ReadError(f"no valid array at {address:#x}")
    shape = memory.array(memory.word(address + _SHAPE), ndim, "q")
    steps = memory.array(memory.word(address + _STRIDES), ndim, "q")
    strides = tuple(step // itemsize for step in steps)
    tensor = Tensor(dtype, itemsize, shape, strides, 0, "numpy", memory.word(address + _DATA))
    if order == ">":
        return replace(tensor, unreadable="its bytes are in big-endian order")
    if any(step % itemsize for step in steps):
        return replace(tensor, strides=(), unreadable="its strides are not whole elements")
    return tensor


def scalar(address: int, type_name: str) -> Tensor | None:
    for dtype, itemsize in _DTYPES.values():
        if type_name.rstrip("_") == f"numpy.{dtype}":
            return Tensor(dtype, itemsize, (), (), 0, "numpy", address + _SCALAR_VALUE)
    return None
