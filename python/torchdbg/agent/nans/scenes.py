"""For the fallback: tensors and places, described as csrc/nan/scene.cpp describes them."""

import sys
import weakref
from dataclasses import dataclass
from typing import Any

from ..plumbing import is_users
from ..recorder.places import Place, callers, place_of

Json = dict[str, Any]


@dataclass(frozen=True)
class Spot:
    """A Python line, with the outermost and the innermost module that it runs in."""

    place: Place
    modules: tuple[weakref.ref[Any], ...]

    @classmethod
    def here(cls) -> "Spot | None":
        frames = list(callers(sys._getframe()))
        users = (each for each in frames if is_users(each.f_code.co_filename))
        called = [each.f_locals["self"] for each in frames if each.f_code.co_name == "_call_impl"]
        modules = tuple(map(weakref.ref, called[-1:] + called[:1]))
        return cls(place_of(next(users, frames[0])), modules) if frames else None

    def as_json(self) -> Json:
        found = dict(zip(("file", "line", "function"), self.place, strict=True))
        outer, inner = [each() for each in self.modules] or (None, None)
        if outer is not None and inner is not None:
            names = (name for name, each in outer.named_modules() if each is inner)
            kind = type(inner).__name__
            found |= {"module": next(names, f"<{kind}>"), "module_type": kind}
        return found


@dataclass
class Operand:
    name: str
    # A tensor, or a Python number.
    value: Any
    # Its NaNs, infs and -infs.
    counts: list[int]
    # The tensor that it was, if this is a copy.
    original: Any = None
    # The element to show, if not the first that is bad.
    index: list[int] | None = None

    @classmethod
    def of(cls, name: str, value: Any, original: Any = None) -> "Operand":
        counts = [0, 0, 0]
        if isinstance(value, int | float):
            counts = [int(value != value), *(int(value == float(s)) for s in ("inf", "-inf"))]
        elif (value.is_floating_point() or value.is_complex()) and not value.isfinite().all():
            parts = (value.real, value.imag) if value.is_complex() else (value,)
            tests = "isnan", "isposinf", "isneginf"
            counts = [sum(int(getattr(each, test)().sum()) for each in parts) for test in tests]
        return cls(name, value, counts, value if original is None else original)

    @property
    def is_tensor(self) -> bool:
        return not isinstance(self.value, int | float)

    @property
    def kinds(self) -> set[int]:
        return {kind for kind, count in enumerate(self.counts) if count}

    def narrow_to_fresh(self, bad_inputs: list["Operand"]) -> bool:
        """Whether a bad element of this result has finite inputs. It is then the one to show."""
        if not (bad_inputs and all(each.is_tensor for each in bad_inputs)):
            return False
        fresh = self.value.isnan() if self.counts[0] else self.value.isinf()
        for each in bad_inputs:
            fresh = fresh & each.value.isfinite().to(fresh.device)
        if fresh.any():
            self.index = fresh.nonzero()[0].tolist()
        return self.index is not None

    def first_bad(self) -> list[int]:
        if self.index is not None:
            return self.index
        bad = self.value.isnan() if self.counts[0] else self.value.isinf()
        return list(bad.nonzero()[0].tolist())

    def at(self, index: list[int]) -> complex:
        """As broadcasting has it."""
        if not self.is_tensor:
            return complex(self.value)
        pairs = zip(index[len(index) - self.value.dim() :], self.value.shape, strict=True)
        return complex(self.value[tuple(min(at, size - 1) for at, size in pairs)].item())

    def as_json(self, index: list[int] | None) -> Json:
        found: Json = {"name": self.name}
        value = self.value
        if self.is_tensor:
            dtype = str(value.dtype).removeprefix("torch.")
            found |= {"dtype": dtype, "shape": list(value.shape), "counts": self.counts}
        if index is not None or not self.is_tensor:
            number = self.at(index or [])
            found["value"] = [number.real, number.imag]
        elif (finite := value[value.isfinite()]).numel():
            finite = finite.abs() if finite.is_complex() else finite
            found["range"] = [float(finite.min()), float(finite.max())]
        return found
