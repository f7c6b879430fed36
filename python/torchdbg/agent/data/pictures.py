"""A small PNG of a tensor, array or PIL image that looks like a picture."""

import binascii
import math
import struct
import zlib
from collections.abc import Iterable
from typing import Any

from ..texts import FAULTS
from .outlines import ARRAY, IMAGE, SUBTENSOR, TENSOR, forms

_SIDE = 160
_SHORTEST_SIDE = 8
_NOT_FINITE = (230, 0, 126)

Rows = list[list[Any]]


def picture_of(values: Iterable[Any]) -> str | None:
    """Of the first of these that is one, in base 64."""
    for value in values:
        try:
            if rows := _rows(value):
                return binascii.b2a_base64(_png(rows), newline=False).decode()
        except FAULTS:
            continue
    return None


def _rows(value: Any) -> Rows | None:
    """Each pixel is a list of channels."""
    form = forms[type(value)]
    if form == IMAGE:
        # Only what has been decoded: loading it would change it, or fail again.
        small = value._new(vars(value).get("im") or vars(value)["_im"]).convert("RGB")
        small.thumbnail((_SIDE, _SIDE))
        across, down = map(range, small.size)
        return [[small.getpixel((x, y)) for x in across] for y in down]
    if form not in (TENSOR, SUBTENSOR, ARRAY) or value.ndim not in (2, 3):
        return None
    value = value if value.ndim == 3 else value[None]
    if value.shape[0] in (1, 3, 4):
        value = value.swapaxes(0, 1).swapaxes(1, 2)
    if value.shape[2] not in (1, 3, 4) or min(value.shape[:2]) < _SHORTEST_SIDE:
        return None
    stride = math.ceil(max(value.shape[:2]) / _SIDE)
    rows: Rows = value[::stride, ::stride, :3].tolist()
    return rows


def _png(rows: Rows) -> bytes:
    numbers = [each for row in rows for pixel in row for each in pixel if math.isfinite(each)]
    low, high = min(numbers, default=0), max(numbers, default=1)
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255 if isinstance(high, int) and high > 32 else high

    def colour(pixel: Any) -> Any:
        if not all(map(math.isfinite, pixel)):
            return _NOT_FINITE
        return [round(255 * (each - low) / (high - low or 1)) for each in (*pixel,) * 3][:3]

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    pixels = b"".join(bytes([0, *(each for p in row for each in colour(p))]) for row in rows)
    header = b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 2, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(pixels), b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
