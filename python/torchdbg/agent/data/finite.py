"""NaN and inf in a sample, and in what its transforms passed along."""

import cmath
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from ..texts import FAULTS
from .outlines import ARRAY, FLOAT, SUBTENSOR, TENSOR, Key, forms, plainly, walk

_LARGEST_INPUT = 1 << 22


def census(value: Any) -> dict[str, Any] | None:
    """What is not finite in a tensor, array or number. A mask of 0 and -inf is in order."""
    form = forms[type(value)]
    try:
        if form == TENSOR:
            value = value.detach() if value.requires_grad else value
            # A sum is the quickest pass. If it only overflowed, the count finds nothing.
            if cmath.isfinite(value.sum().item()):
                return None
            return _count(sys.modules["torch"], value._values() if value.is_sparse else value)
        if form == FLOAT:
            is_nan = bool(value != value)
            found = {"nan": int(is_nan), "inf": int(not is_nan), "size": 1, "first": []}
            return None if cmath.isfinite(value) else found
        if form == ARRAY and value.dtype.kind in "fc":
            numpy = sys.modules["numpy"]
            # The NaN under a masked array's mask is accounted for.
            return None if numpy.isfinite(value).all() else _count(numpy, numpy.asarray(value))
        if form == SUBTENSOR:
            with plainly():
                return census(value.as_subclass(sys.modules["torch"].Tensor))
    except FAULTS:
        pass  # It has no elements to read, as on the meta device.
    return None


def _count(library: Any, array: Any) -> dict[str, Any] | None:
    odd = ~library.isfinite(array)
    count, nans = int(odd.sum()), int(library.isnan(array).sum())
    if not count or (((array == 0) | (array == -cmath.inf)).all() and (array == 0).any()):
        return None
    first = library.argwhere(odd)[0].tolist()
    return {"nan": nans, "inf": count - nans, "size": len(odd.reshape(-1)), "first": first}


def without_sources(floats: list[Any]) -> list[Any]:
    """A step may be handed all the data, to take one sample from it."""

    def is_source(each: Any) -> bool:
        if type(each) is tuple:
            return bool(each[0].numel() > _LARGEST_INPUT)
        is_array = forms[type(each)] == ARRAY
        return is_array and (each.size > _LARGEST_INPUT or type(each).__name__ == "memmap")

    return [each for each in floats if not is_source(each)]


def settled(floats: list[Any], tensors_too: bool) -> list[Any]:
    """Judge at once what cannot be kept: an array does not tell when it has been written to."""
    for at, each in enumerate(floats):
        if type(each) is tuple:
            if tensors_too:
                floats[at] = census(each[0]) is not None
        elif forms[type(each)] == ARRAY:
            floats[at] = census(each) is not None
    return floats


def is_spoilt(floats: Sequence[Any], as_argument: bool = False) -> bool | None:
    """Whether any of what `outline` gathered held NaN or inf. None if it can no longer be told."""
    verdict: bool | None = False
    for each in floats:
        if type(each) is tuple:
            tensor, version = each
            if census(tensor):
                if version is None or tensor._version == version:
                    return True
                verdict = None
        elif each is True or (census(each) and not (as_argument and each == each)):
            return True  # An infinite argument is taken for a limit.
    return verdict


def spoilt_parts(sample: Any) -> Iterator[tuple[Key, dict[str, Any], Any]]:
    for key, value in walk(sample):
        is_mask = bool(key) and "mask" in str(key[-1]).lower()
        if (found := census(value)) and (found["nan"] or not is_mask):
            yield key, found, value
