"""The heat map of a matrix: shades and marks for its elements, or for blocks of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchdbg.values import views
from torchdbg.values.arrays import Array, to_numpy
from torchdbg.values.memory import Read
from torchdbg.values.model import Tensor

NAN, INF, MINUS_INF = 1, 2, 4
_SIDE = 256  # Cells.
_TILE = 1 << 20  # Elements.


def heat_map(read: Read, matrix: Tensor, part: str) -> dict[str, Any]:
    height, width = (-(-size // _SIDE) for size in matrix.shape)
    texts = None
    if height == width == 1:
        values = to_numpy(read, matrix)
        texts = as_text(values)
        lows, marks = _split(values, part)
        highs = lows
    else:
        lows, highs, marks = _reduce(read, matrix, part, height, width)

    # A mean would wash out the outliers that one looks for.
    extremes = np.where(np.abs(lows.astype(float)) > np.abs(highs.astype(float)), lows, highs)
    low, high = np.fmin.reduce(lows, axis=None), np.fmax.reduce(highs, axis=None)
    return {
        "block": [height, width],
        "texts": texts or as_text(extremes),
        "shades": _shades(extremes, low, high),
        "marks": marks.tolist(),
        "range": None if np.isnan(low) else as_text(np.array([low, high])),
        "diverging": bool(low < 0 < high),
    }


def as_text(values: Array) -> Any:
    """Nested lists of text, since a JSON number holds neither NaN nor every int64."""
    if values.ndim > 1:
        return [as_text(row) for row in values]
    return [text.strip("()") for text in values.astype(str).tolist()]


def _split(values: Array, part: str) -> tuple[Array, Array]:
    """Real numbers, with NaN for all that is not finite; and the marks."""
    marks = np.zeros(values.shape, np.uint8)
    if values.dtype.kind not in "fc":
        return values, marks
    numbers = _real(values, part)
    bad = ~np.isfinite(values)
    if bad.any():
        infinities = np.where(numbers == -np.inf, MINUS_INF, INF)
        marks[bad] = np.where(np.isnan(values), NAN, infinities)[bad]
        numbers = np.where(bad, np.nan, numbers)
    return numbers, marks


def _real(values: Array, part: str) -> Array:
    if values.dtype.kind != "c":
        return values
    if part == "magnitude":
        # That of a finite number can be out of range.
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.minimum(np.abs(values), np.finfo(values.dtype).max))
    return {"real": values.real, "imaginary": values.imag, "phase": np.angle(values)}[part]


def _reduce(read: Read, matrix: Tensor, part: str, height: int, width: int) -> list[Array]:
    """Each block's least and greatest finite value, and the marks of all its elements."""
    if abs(matrix.strides[0]) < abs(matrix.strides[1]) and min(matrix.shape) > 1:
        # Reading in memory order takes far fewer reads.
        turned = replace(matrix, shape=matrix.shape[::-1], strides=matrix.strides[::-1])
        return [each.T for each in _reduce(read, turned, part, width, height)]
    span = max(_TILE // (height * width), 1) * width
    grids: list[list[list[Array]]] = [[], [], []]
    for top in range(0, matrix.shape[0], height):
        for grid in grids:
            grid.append([])
        for left in range(0, matrix.shape[1], span):
            tile = views.index(matrix, (slice(top, top + height), slice(left, left + span)))
            numbers, marks = _split(to_numpy(read, tile), part)
            starts = np.arange(0, tile.shape[1], width)
            folds = (np.fmin, numbers), (np.fmax, numbers), (np.bitwise_or, marks)
            for grid, (fold, data) in zip(grids, folds, strict=True):
                grid[-1].append(fold.reduceat(fold.reduce(data, axis=0), starts))
    return [np.block(grid) for grid in grids]


def _shades(values: Array, low: Any, high: Any) -> Any:
    """From 0 to 255, or -1 for no finite value. With both signs, zero is in the middle."""
    if low < 0 < high:
        fractions = values.astype(float) / max(-float(low), float(high)) / 2 + 0.5
    elif not low < high:
        fractions = np.where(np.isnan(values), np.nan, float(low != 0))
    elif values.dtype.kind == "b":
        fractions = values.astype(float)
    else:
        # Subtracting first keeps large integers apart. With one sign it cannot overflow,
        # but for the least integer of a type, which wraps to the right bits.
        above = values - low
        if values.dtype.kind == "i":
            above = above.view(f"u{values.itemsize}")
        fractions = above.astype(float) / (high.item() - low.item())
    return np.nan_to_num(np.rint(fractions.clip(0, 1) * 255), nan=-1).astype(int).tolist()
