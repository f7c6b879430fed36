"""A tensor in one line, as at the prompt, for a bounded amount of work and without numpy."""

import itertools
import math
import struct
from collections.abc import Iterator

from torchdbg.errors import TorchdbgError
from torchdbg.values import elements
from torchdbg.values.elements import Number
from torchdbg.values.memory import Memory, Read
from torchdbg.values.model import Tensor

MOST_SCANNED = 1 << 16
_MOST_READS = 1 << 11
_FEW_ELEMENTS = 32
# Reading through a gap of so many bytes beats a read for each element.
_SMALL_GAP = 64

# The size and the stride of each dimension.
_Dims = list[tuple[int, int]]


def line(read: Read, tensor: Tensor, with_few_values: bool = False) -> str:
    shape = str(list(tensor.shape)) if tensor.has_shape else "[?]"
    layout = "" if tensor.layout == "strided" else f" {tensor.layout}"
    parts = [f"{tensor.dtype} {shape} {tensor.device}{layout}", tensor.facts]
    try:
        if tensor.unreadable:
            parts.append(f"<{tensor.unreadable}>")
        elif tensor.numel == 0:
            parts.append("empty")
        elif tensor.numel == 1:
            parts.append(f"value {_exactly(tensor, elements.element(read, tensor))}")
        else:
            parts += _figures(tensor, _sample(read, tensor))
            if with_few_values and tensor.numel <= _FEW_ELEMENTS:
                values = _scan(read, tensor, _dims(tensor))
                parts.append(_nested(tensor.shape, (_exactly(tensor, each) for each in values)))
    except TorchdbgError as error:
        parts.append(f"<{error}>")
    return "  ".join(filter(None, parts))


def _figures(tensor: Tensor, values: list[Number]) -> Iterator[str]:
    is_complex, scanned, nans = elements.is_complex(tensor), len(values), 0
    if is_complex:
        nans = sum(each != each for each in values)
        reals = [math.hypot(z.real, z.imag) for z in values if z - z == 0]
    else:
        reals = values  # type: ignore[assignment]
        if not math.isfinite(sum(reals)):
            nans = sum(map(math.isnan, reals))
            reals = list(filter(math.isfinite, reals))
    if reals:
        mean = sum(reals) / len(reals)
        # The sum can overflow where the mean does not.
        mean = mean if math.isfinite(mean) else sum(each / len(reals) for each in reals)
        low, high = (
            f"{n:d}" if isinstance(n, int) else f"{n:.4g}" for n in (min(reals), max(reals))
        )
        yield f"{'magnitude ' * is_complex}min {low} max {high} mean {mean:.4g}"
    else:
        yield "no finite values"
    if is_complex or "float" in tensor.dtype:
        yield f"nan {nans} inf {scanned - len(reals) - nans}"
    if scanned < tensor.numel:
        yield f"(of the first {scanned} elements only)"


def _sample(read: Read, tensor: Tensor) -> list[Number]:
    """All the values, in any order; or else the first ones."""
    if tensor.numel <= MOST_SCANNED:
        values = _scan(read, tensor, sorted(_dims(tensor), key=lambda dim: -dim[1]))
        if len(values) == tensor.numel:
            return values
    return _scan(read, tensor, _dims(tensor))


def _dims(tensor: Tensor) -> _Dims:
    return [dim for dim in zip(tensor.shape, tensor.strides, strict=True) if dim[0] > 1]


def _scan(read: Read, tensor: Tensor, dims: _Dims) -> list[Number]:
    size, memory = tensor.itemsize, Memory(read)
    if tensor.is_zero:
        return elements.decode(tensor, bytes(size)) * min(tensor.numel, MOST_SCANNED)
    # One read takes as many of the last dimensions as make an evenly spaced run.
    outer, length, step = list(dims), 1, 1
    if outer and outer[-1][1] * size <= _SMALL_GAP:
        length, step = outer.pop()
        while outer and outer[-1][1] == length * step:
            length *= outer.pop()[0]
    data = bytearray()
    for offset in itertools.islice(_offsets(outer), _MOST_READS):
        count = min(length, MOST_SCANNED - len(data) // size)
        if not count:
            break
        run = memory.read(tensor.address + offset * size, ((count - 1) * step + 1) * size)
        if step > 1:
            run = b"".join(run[at : at + size] for at in range(0, len(run), step * size))
        data += run if step else run * count
    return elements.decode(tensor, bytes(data))


def _offsets(dims: _Dims) -> Iterator[int]:
    if not dims:
        yield 0
        return
    size, stride = dims[-1]
    for start in _offsets(dims[:-1]):
        yield from (start + index * stride for index in range(size))


def _nested(shape: tuple[int, ...], texts: Iterator[str]) -> str:
    if not shape:
        return next(texts)
    return "[" + ", ".join(_nested(shape[1:], texts) for _ in range(shape[0])) + "]"


def _exactly(tensor: Tensor, value: Number) -> str:
    if tensor.dtype in ("float64", "complex128") or isinstance(value, int):
        return str(value)
    if isinstance(value, complex):
        return str(complex(_shortest(value.real), _shortest(value.imag)))
    return str(_shortest(value))


def _shortest(value: float) -> float:
    """With the fewest digits that tell it from every other float32."""
    for digits in range(1, 10):
        rounded = float(f"{value:.{digits}g}")
        if abs(rounded) < 3.4028235677e38 and struct.pack("<f", rounded) == struct.pack(
            "<f", value
        ):
            return rounded
    return value
