"""Views of a tensor, computed without touching the process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torchdbg.errors import TorchdbgError
from torchdbg.values.model import Tensor


def index(tensor: Tensor, subscript: object) -> Tensor:
    """`tensor[subscript]`, for ints, slices, None and Ellipsis."""
    _require_strided(tensor)
    shape, strides, offset = list(tensor.shape), list(tensor.strides), 0
    dim = source_dim = 0
    for part in _expand(subscript, len(shape)):
        if part is None:
            strides.insert(dim, shape[dim] * strides[dim] if dim < len(shape) else 1)
            shape.insert(dim, 1)
            dim += 1
            continue
        if isinstance(part, slice):
            chosen = _positions(part, shape[dim], backwards=tensor.device == "numpy")
            offset += chosen.start * strides[dim]
            shape[dim], strides[dim] = len(chosen), strides[dim] * chosen.step
            dim += 1
        else:
            size = shape.pop(dim)
            if not -size <= part < size:
                raise TorchdbgError(
                    f"index {part} is out of bounds for dimension {source_dim} with size {size}"
                )
            offset += part % size * strides.pop(dim)
        source_dim += 1
    return _view(tensor, shape, strides, offset)


def transpose(tensor: Tensor) -> Tensor:
    """`tensor.T`."""
    _require_strided(tensor)
    return _view(tensor, tensor.shape[::-1], tensor.strides[::-1], 0)


def detach(tensor: Tensor) -> Tensor:
    return replace(_without_history(tensor), requires_grad=False)


def _expand(subscript: object, ndim: int) -> list[int | slice | None]:
    """The parts of a subscript, with the Ellipsis spelt out."""
    given = subscript if isinstance(subscript, tuple) else (subscript,)
    used = sum(part is not None and part is not Ellipsis for part in given)
    if sum(part is Ellipsis for part in given) > 1:
        raise TorchdbgError("an index can have only one ellipsis")
    parts: list[int | slice | None] = []
    for part in given:
        if part is Ellipsis:
            parts += [slice(None)] * (ndim - used)
        elif part is None or isinstance(part, slice) or type(part) is int:
            parts.append(part)
        else:
            raise TorchdbgError(
                "only integers, slices, None and ... can index a tensor here; "
                "other indexing needs a Python stop"
            )
    if used > ndim:
        raise TorchdbgError(f"too many indices for a tensor of dimension {ndim}")
    return parts


def _positions(part: slice, size: int, *, backwards: bool) -> range:
    if not all(n is None or isinstance(n, int) for n in (part.start, part.stop, part.step)):
        raise TorchdbgError("slice bounds must be integers or None")
    if part.step == 0:
        raise TorchdbgError("a slice's step cannot be zero")
    if part.step is not None and part.step < 0 and not backwards:
        raise TorchdbgError("a slice's step must be greater than zero")
    return range(size)[part]


def _require_strided(tensor: Tensor) -> None:
    if not tensor.has_shape or len(tensor.strides) != len(tensor.shape):
        raise TorchdbgError(f"a view of this tensor needs a Python stop: {tensor.unreadable}")


def _without_history(tensor: Tensor) -> Tensor:
    return replace(tensor, grad_fn=None, has_grad=False, grad_impl=0)


def _view(tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int) -> Tensor:
    # The view exists only here, so it has no node in the graph and no gradient.
    return replace(
        _without_history(tensor),
        shape=tuple(shape),
        strides=tuple(strides),
        storage_offset=tensor.storage_offset + offset,
        address=tensor.address and tensor.address + offset * tensor.itemsize,
    )
