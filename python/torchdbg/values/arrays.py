"""A tensor's elements as numpy data. The only part of `values` that imports numpy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchdbg import cancel
from torchdbg.errors import TorchdbgError
from torchdbg.values.elements import is_complex, require_readable, storage_code
from torchdbg.values.memory import Memory, Read
from torchdbg.values.model import Tensor

Array = NDArray[Any]
# The size and the stride in bytes of each dimension.
_Dims = list[tuple[int, int]]

_CHUNK = 1 << 20  # Elements.
# Reading through the gaps between elements beats a read for each, up to a point.
_MOST_WASTE = 16
_MOST_READ = 1 << 24


@dataclass(frozen=True)
class Summary:
    """Of the first `scanned` elements, in row-major order. The range and mean skip NaN and inf."""

    minimum: int | float | None
    maximum: int | float | None
    mean: float | None
    of_magnitudes: bool
    nans: int
    infs: int
    scanned: int
    total: int


def to_numpy(read: Read, tensor: Tensor) -> Array:
    """The true values. Types that numpy lacks are widened, or given as their raw bytes."""
    require_readable(tensor)
    try:
        result = np.empty(tensor.shape, _result_type(tensor))
    except (MemoryError, ValueError) as error:
        raise TorchdbgError(f"cannot hold this tensor as an array: {error}") from None
    flat, done = result.reshape(-1), 0
    for chunk in _chunks(read, tensor):
        flat[done : done + chunk.size] = chunk
        done += chunk.size
    return result


def summarise(read: Read, tensor: Tensor, limit: int = 2**26) -> Summary:
    require_readable(tensor)
    if tensor.numel <= limit:
        tensor = _in_memory_order(tensor)
    lows, highs, sums = [], [], []
    nans = infs = scanned = 0
    for chunk in _chunks(read, tensor, min(_CHUNK, max(limit, 1))):
        values = chunk[: limit - scanned]
        scanned += values.size
        if values.dtype.kind in "fc":
            finite = np.isfinite(values)
            if not finite.all():
                new_nans = int(np.isnan(values).sum())
                nans += new_nans
                infs += values.size - int(finite.sum()) - new_nans
                values = values[finite]
        if values.dtype.kind == "c":
            with np.errstate(over="ignore"):
                values = np.abs(values.astype(np.complex128))
        elif values.dtype.kind == "b":
            values = values.astype(np.uint8)
        if values.size:
            lows.append(values.min().item())
            highs.append(values.max().item())
            sums.append(_sum(values))
        if scanned >= limit:
            break
    return Summary(
        minimum=min(lows, default=None),
        maximum=max(highs, default=None),
        mean=float(sum(sums) / (scanned - nans - infs)) if sums else None,
        of_magnitudes=is_complex(tensor),
        nans=nans,
        infs=infs,
        scanned=scanned,
        total=tensor.numel,
    )


def save(read: Read, tensor: Tensor, path: str | os.PathLike[str]) -> str:
    """Write a .npy file, whole or not at all, and return the name of its dtype."""
    require_readable(tensor)
    dtype = _result_type(tensor)
    header = {"descr": dtype.str, "fortran_order": False, "shape": tensor.shape}
    target = Path(os.path.realpath(path))
    partial = target.parent / f".torchdbg-{os.urandom(8).hex()}.npy"
    try:
        if target.exists() and not target.is_file():  # Renaming would replace a device or a pipe.
            raise TorchdbgError(f"cannot write {path}: not a regular file")
        with open(partial, "xb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in _chunks(read, tensor):
                file.write(chunk.tobytes())
        os.replace(partial, target)
    except OSError as error:
        raise TorchdbgError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return dtype.name


def _sum(values: Array) -> Fraction | float:
    """A sum that cannot overflow, and is exact for integers."""
    if values.dtype.kind != "f":
        if values.itemsize < 8:
            return Fraction(int(values.sum(dtype=np.int64)))
        return Fraction((int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum()))
    with np.errstate(all="ignore"):
        for scale in 1, 2**32:
            total = float((values if scale == 1 else values / scale).sum(dtype=np.float64))
            if math.isfinite(total):
                return Fraction(total) * scale
    return math.inf  # The magnitude of a finite complex number can be out of range.


def _in_memory_order(tensor: Tensor) -> Tensor:
    order = sorted(range(len(tensor.shape)), key=lambda dim: -abs(tensor.strides[dim]))
    return replace(
        tensor,
        shape=tuple(tensor.shape[dim] for dim in order),
        strides=tuple(tensor.strides[dim] for dim in order),
    )


def _result_type(tensor: Tensor) -> np.dtype[Any]:
    return _decode(b"", tensor).dtype


def _decode(data: bytes, tensor: Tensor) -> Array:
    values: Array = np.frombuffer(data, storage_code(tensor))
    if tensor.dtype == "bool":
        return np.asarray(values != 0)
    with np.errstate(invalid="ignore"):  # Signalling NaNs are data like any other.
        if tensor.dtype == "bfloat16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        elif tensor.byte_values:
            values = np.array(tensor.byte_values, np.float32)[values]
        elif is_complex(tensor):
            width = max(values.itemsize, 4)
            values = values.astype(f"f{width}", copy=False).view(f"c{2 * width}")
            if tensor.is_conj:
                values = values.conj()
        return -values if tensor.is_neg else values


def _chunks(read: Read, tensor: Tensor, size: int = _CHUNK) -> Iterator[Array]:
    """The values in row-major order, as flat arrays of at most `size` elements."""
    if tensor.numel == 0:
        return
    memory, itemsize = Memory(read), tensor.itemsize
    pairs = zip(tensor.shape, tensor.strides, strict=True)
    dims = [(count, stride * itemsize) for count, stride in pairs if count > 1]
    for address, block in _blocks(tensor.address, dims, size):
        cancel.check()
        shape = [count for count, _ in block]
        if tensor.is_zero:
            yield np.zeros(math.prod(shape), _result_type(tensor))
            continue
        raw = np.empty(shape, f"V{itemsize}")
        _gather(memory, address, block, raw)
        yield _decode(raw.tobytes(), tensor)


def _blocks(address: int, dims: _Dims, size: int) -> Iterator[tuple[int, _Dims]]:
    if math.prod(count for count, _ in dims) <= size:
        yield address, dims
        return
    (count, stride), *inner = dims
    rows = size // math.prod(count for count, _ in inner)
    for row in range(0, count, max(rows, 1)):
        if rows:
            yield address + row * stride, [(min(rows, count - row), stride), *inner]
        else:
            yield from _blocks(address + row * stride, inner, size)


def _gather(memory: Memory, address: int, dims: _Dims, out: Array) -> None:
    """Fill `out`, splitting the block wherever one read would be mostly gaps."""
    itemsize = out.itemsize
    below = sum((count - 1) * -stride for count, stride in dims if stride < 0)
    span = sum((count - 1) * abs(stride) for count, stride in dims) + itemsize
    distinct = math.prod(count for count, stride in dims if stride) * itemsize
    if span <= max(distinct, min(distinct * _MOST_WASTE, _MOST_READ)):
        data = memory.read(address - below, span)
        out[...] = np.ndarray(out.shape, out.dtype, data, below, [stride for _, stride in dims])
        return
    cancel.check()
    widest = max(range(len(dims)), key=lambda dim: abs(dims[dim][1]) * (dims[dim][0] > 1))
    count, stride = dims[widest]
    rest = dims[:widest] + dims[widest + 1 :]
    rows = np.moveaxis(out, widest, 0)
    if span <= distinct * _MOST_WASTE:  # Dense enough, but too long.
        half = count // 2
        _gather(memory, address, [(half, stride), *rest], rows[:half])
        _gather(memory, address + half * stride, [(count - half, stride), *rest], rows[half:])
    elif not rest:
        parts = [memory.read(address + row * stride, itemsize) for row in range(count)]
        out[...] = np.frombuffer(b"".join(parts), out.dtype)
    else:
        for row in range(count):
            _gather(memory, address + row * stride, rest, rows[row])
