"""The `torchdbg/tensor` request, which feeds the editor's tensor view (docs/tensor-view.md)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torchdbg.dap.tensor_slice import Selection, select
from torchdbg.errors import TorchdbgError
from torchdbg.values import views
from torchdbg.values.memory import Read
from torchdbg.values.model import Tensor

_SECTIONS = ("map", "table", "survey")
_PARTS = ("magnitude", "real", "imaginary", "phase")
_PAGE = 64  # Rows and columns of the table.
# The adapter answers nothing else while it reads, and this many take about a second.
_MOST_ELEMENTS = 1 << 26
_PIECE = 1 << 20


def view(read: Read, tensor: Tensor, arguments: dict[str, Any]) -> dict[str, Any]:
    text, at, part, sections = _checked(arguments)
    body: dict[str, Any] = {
        "dtype": tensor.dtype,
        "shape": list(tensor.shape) if tensor.has_shape else None,
        "device": tensor.device,
    }
    if tensor.unreadable or not tensor.has_shape:
        return body | {"unreadable": tensor.unreadable or "it has no plain shape"}

    selection = select(tensor.shape, text)
    body |= {
        "slice": [_describe(positions) for positions in selection.positions],
        "rows": selection.rows,
        "columns": selection.columns,
    }
    if not all(selection.positions):
        return body | {"empty": True}

    # A position from an earlier stop may be for another shape, so it is moved, not refused.
    if len(at) != len(tensor.shape):
        at = [positions[0] for positions in selection.positions]
    places = [_nearest(*each) for each in zip(selection.positions, at, strict=True)]
    body["at"] = [each[place] for each, place in zip(selection.positions, places, strict=True)]

    # Importing numpy would slow the adapter's start.
    from torchdbg.dap.tensor_map import as_text, heat_map
    from torchdbg.values.arrays import to_numpy

    if "table" in sections:
        page, where = _window(tensor, selection, places, _PAGE, _PAGE)
        body["table"] = where | {"texts": as_text(to_numpy(read, page))}
    if "map" in sections:
        window, where = _window(tensor, selection, places, *_map_size(selection))
        body["map"] = where | heat_map(read, window, part)
    if "survey" in sections:
        body["survey"] = _survey(read, tensor, selection.positions)
    return body


def _checked(arguments: dict[str, Any]) -> tuple[str, list[int], str, Sequence[str]]:
    given = {name: value for name, value in arguments.items() if value is not None}
    text, at = given.get("slice", ""), given.get("at", [])
    part, sections = given.get("part", _PARTS[0]), given.get("sections", list(_SECTIONS))
    if not isinstance(text, str):
        raise TorchdbgError('`slice` must be a string, such as "0, :, 4:20"')
    if not isinstance(at, list) or any(type(each) is not int for each in at):
        raise TorchdbgError("`at` must be a list of integers, one for each dimension")
    if part not in _PARTS:
        raise TorchdbgError(f"`part` must be one of {', '.join(_PARTS)}")
    if not isinstance(sections, list) or any(each not in _SECTIONS for each in sections):
        raise TorchdbgError(f"`sections` must be a list drawn from {', '.join(_SECTIONS)}")
    return text, at, part, sections


def _describe(positions: range) -> dict[str, int]:
    step = positions.step if len(positions) > 1 else 1
    return {"start": positions.start, "step": step, "count": len(positions)}


def _nearest(positions: range, index: int) -> int:
    return min(max((index - positions.start) // positions.step, 0), len(positions) - 1)


def _map_size(selection: Selection) -> tuple[int, int]:
    """As much of the plane as may be read, in whole rows if they fit."""
    columns = 1 if selection.columns is None else len(selection.positions[selection.columns])
    columns = min(columns, _MOST_ELEMENTS)
    return _MOST_ELEMENTS // columns, columns


def _window(
    tensor: Tensor, selection: Selection, places: list[int], height: int, width: int
) -> tuple[Tensor, dict[str, Any]]:
    """The page of this size that holds a position, as a matrix; and its rows and columns."""
    sizes = {selection.rows: height, selection.columns: width}
    chosen = []
    for dim, (positions, place) in enumerate(zip(selection.positions, places, strict=True)):
        size = sizes.get(dim, 1)
        first = place - place % size
        chosen.append(positions[first : first + size])
    block = _take(tensor, chosen)
    drawn = selection.rows, selection.columns
    matrix = replace(
        block,
        shape=tuple(1 if dim is None else block.shape[dim] for dim in drawn),
        strides=tuple(1 if dim is None else block.strides[dim] for dim in drawn),
    )
    rows, columns = (_describe(range(1) if dim is None else chosen[dim]) for dim in drawn)
    return matrix, {"rows": rows, "columns": columns}


def _take(tensor: Tensor, chosen: Sequence[range]) -> Tensor:
    """Unlike torch, this takes negative steps."""
    corner = views.index(tensor, tuple(positions[0] for positions in chosen))
    steps = [_describe(positions)["step"] for positions in chosen]
    strides = tuple(stride * step for stride, step in zip(tensor.strides, steps, strict=True))
    return replace(corner, shape=tuple(map(len, chosen)), strides=strides)


def _survey(read: Read, tensor: Tensor, chosen: Sequence[range]) -> dict[str, Any]:
    """NaN and inf in the whole slice, as they may lie outside the plane that is drawn."""
    from torchdbg.values.arrays import summarise

    summary = summarise(read, _take(tensor, chosen), _MOST_ELEMENTS)
    return {
        "nans": summary.nans,
        "infs": summary.infs,
        "first": _first_bad(read, tensor, chosen) if summary.nans or summary.infs else None,
        "scanned": summary.scanned,
        "total": summary.total,
    }


def _first_bad(read: Read, tensor: Tensor, chosen: Sequence[range]) -> list[int] | None:
    """The index of the first element that is not finite, in row-major order."""
    import numpy as np

    from torchdbg.values.arrays import to_numpy

    if math.prod(map(len, chosen)) <= _PIECE:
        finite = np.isfinite(to_numpy(read, _take(tensor, chosen)))
        if finite.all():
            return None
        places = np.unravel_index(finite.argmin(), finite.shape)
        return [each[int(place)] for each, place in zip(chosen, places, strict=True)]
    dim = next(dim for dim, each in enumerate(chosen) if len(each) > 1)
    middle = len(chosen[dim]) // 2
    for half in chosen[dim][:middle], chosen[dim][middle:]:
        if found := _first_bad(read, tensor, [*chosen[:dim], half, *chosen[dim + 1 :]]):
            return found
    return None
