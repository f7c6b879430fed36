"""The slice that a user types in the tensor view, as the positions it takes in each dimension."""

import re
from dataclasses import dataclass

from torchdbg.errors import TorchdbgError

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")


@dataclass(frozen=True)
class Selection:
    positions: tuple[range, ...]
    """One range for each dimension of the tensor, so that indices stay the tensor's own."""
    rows: int | None
    columns: int | None
    """The two dimensions that are drawn. The others are stepped through."""


def select(shape: tuple[int, ...], text: str) -> Selection:
    parts = _parse(text, len(shape))
    positions = tuple(_positions(part, dim, shape[dim]) for dim, part in enumerate(parts))
    kept = [dim for dim, part in enumerate(parts) if isinstance(part, slice)]
    # A [64, 3, 1, 1] weight is better seen as 64 x 3 than as 192 single cells.
    drawn = sorted(sorted(kept, key=lambda dim: len(positions[dim]) != 1)[-2:])
    rows, columns = [None, None, *drawn][-2:]
    return Selection(positions, rows, columns)


def _parse(text: str, ndim: int) -> list[int | slice]:
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    words = [word.strip() for word in text.removesuffix(",").split(",")] if text else []
    # A new dimension of size 1 would change nothing that is shown.
    words = [word for word in words if word != "None"]
    if words.count("...") > 1:
        raise TorchdbgError("a slice can have only one `...`")
    if "..." not in words:
        words.append("...")
    spare = ndim - (len(words) - 1)
    if spare < 0:
        raise TorchdbgError(
            f"too many indices: the slice has {len(words) - 1}, and the tensor takes {ndim}"
        )
    gap = words.index("...")
    return [_part(word) for word in words[:gap] + [":"] * spare + words[gap + 1 :]]


def _part(word: str) -> int | slice:
    if _INTEGER.fullmatch(word):
        return int(word)
    bounds = [bound.strip().replace("None", "") for bound in word.split(":")]
    if len(bounds) not in (2, 3) or not all(map(_INTEGER.fullmatch, filter(None, bounds))):
        raise TorchdbgError(
            f"{word!r} is not an index or a range. Write a slice in numbers, such as 0, :, 4:20"
        )
    return slice(*(int(bound) if bound else None for bound in bounds))


def _positions(part: int | slice, dim: int, size: int) -> range:
    if isinstance(part, slice):
        if part.step == 0:
            raise TorchdbgError("a slice's step cannot be zero")
        return range(size)[part]
    if not -size <= part < size:
        raise TorchdbgError(f"index {part} is out of bounds for dimension {dim} with size {size}")
    return range(part % size, part % size + 1)
