"""Numbers that are equal for equal records, in whichever process they are worked out."""

import itertools
import zlib
from typing import Any

from . import outlines
from .outlines import forms

_MOST_ELEMENTS = 256
_MOST_PARTS = 2000
_MOST_FIELDS = 6


def _digest(value: Any) -> int | None:
    form = forms[type(value)]
    if form in (outlines.TENSOR, outlines.SUBTENSOR, outlines.ARRAY):
        flat = value.reshape(-1)
        if form == outlines.ARRAY:
            return None if flat.dtype.hasobject else zlib.crc32(flat.tobytes())
        some = flat[:: len(flat) // _MOST_ELEMENTS + 1].tolist()
        return hash((*value.shape, flat.sum().item(), *some))
    if form in (outlines.SCALAR, outlines.FLOAT, outlines.PATH):
        return zlib.crc32(ascii(value).encode())
    if form == outlines.IMAGE:
        # One that has not been decoded stays so.
        name = getattr(value, "filename", None)
        return _digest(name) if name else zlib.crc32(value.tobytes())
    if type(value) in (bytes, bytearray):
        return zlib.crc32(value)
    return None if form == outlines.OTHER else 0


def digests(record: Any) -> dict[outlines.Key, int]:
    """Of the whole, under (), and of its first few members. What cannot be read has none."""
    parts: dict[outlines.Key, list[int | None]] = {(): []}
    if forms[type(record)] == outlines.OTHER:
        record = getattr(record, "__dict__", record)
    for key, value in itertools.islice(outlines.walk(record), _MOST_PARTS):
        digest = _digest(value)
        parts[()].append(digest)
        if key and (key[:1] in parts or len(parts) <= _MOST_FIELDS):
            parts.setdefault(key[:1], []).append(digest)
    return {key: hash(tuple(each)) % 2**40 for key, each in parts.items() if None not in each}
