"""What a value looks like now: its structure, shapes and dtypes, without its elements.

An outline is made for each step of each sample, so it is only a scalar itself, or a tuple of a
type's name, a dtype, a shape and members. `fields` spells one out, for the few that are reported.
"""

import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ..texts import FAULTS

Key = tuple[str | int, ...]
Field = dict[str, Any]

SCALAR, FLOAT, TENSOR, SUBTENSOR, ARRAY, IMAGE, PATH, MAPPING, SEQUENCE, RECORD, OTHER = range(11)
ARGUMENTS = "arguments"
_SCALARS = (int, bool, str, type(None))
# How many of a container's members are taken down, between steps and in a whole sample.
ROOM, SAMPLE_ROOM = 16, 256
_DEEPEST = 6
_SHORT_LIST = 8
_LONGEST_TEXT = 160


class _Forms(dict[type, int]):
    def __missing__(self, kind: type) -> int:
        form = self[kind] = _form(kind)
        return form


forms = _Forms()


def _form(kind: type) -> int:
    def is_a(module: str, name: str) -> bool:
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    if kind in _SCALARS or is_a("numpy", "integer") or is_a("numpy", "str_"):
        return SCALAR
    if kind is float or is_a("numpy", "floating"):
        return FLOAT
    if is_a("torch", "Tensor"):
        return TENSOR if kind is sys.modules["torch"].Tensor else SUBTENSOR
    if is_a("numpy", "ndarray"):
        return ARRAY
    if is_a("PIL.Image", "Image"):
        return IMAGE
    if is_a("pathlib", "PurePath"):
        return PATH
    # A mapping of another kind may load what it is asked for.
    if issubclass(kind, dict) or is_a("collections", "UserDict"):
        return MAPPING
    if issubclass(kind, list | tuple):
        return SEQUENCE
    is_record = hasattr(kind, "__dataclass_fields__") or is_a("types", "SimpleNamespace")
    return RECORD if is_record else OTHER


def plainly() -> Any:
    """Within this, a tensor's subclass runs none of its own code for us."""
    return sys.modules["torch"]._C.DisableTorchFunctionSubclass()


def members(value: Any, form: int) -> Mapping[Any, Any]:
    if form == RECORD:
        names = getattr(value, "__dataclass_fields__", None) or vars(value)
        return {name: getattr(value, name) for name in names}
    if form == SEQUENCE:
        names = getattr(value, "_fields", None)
        return dict(zip(names, value, strict=False) if names else enumerate(value))
    return value if isinstance(value, dict) else value.data


def outline(value: Any, floats: list[Any], room: int = ROOM, depth: int = 0) -> Any:
    """`floats` gets all that could be NaN: numbers, arrays, and tensors with their versions."""
    kind = type(value)
    form = forms[kind]
    if form == SCALAR:
        return value
    try:
        if form == TENSOR:
            dtype = value.dtype
            if dtype.is_floating_point or dtype.is_complex:
                try:
                    floats.append((value, value._version))
                except RuntimeError:  # An inference tensor has none.
                    floats.append((value, None))
            return "Tensor", dtype, value.shape, None
        if form == FLOAT:
            floats.append(value)
            return value
        if form == ARRAY:
            if value.dtype.kind in "fc":
                floats.append(value)
            return "ndarray", value.dtype, value.shape, None
        if form == IMAGE:
            return "Image", value.mode, value.size, None
        if form == SUBTENSOR:
            with plainly():
                return outline(value.as_subclass(sys.modules["torch"].Tensor), floats)
        if form == PATH:
            return os.fspath(value)
        if form == OTHER or depth == _DEEPEST:
            return kind.__name__, None, None, None
        if form == SEQUENCE and len(value) > _SHORT_LIST and forms[type(value[0])] <= FLOAT:
            kinds = set(map(type, value))
            if kinds != {int} and all(each is int or forms[each] == FLOAT for each in kinds):
                floats.append(sum(value))
            return kind.__name__, "|".join(sorted(k.__name__ for k in kinds)), (len(value),), None
        if kind is tuple or kind is list:
            inside: Any = [outline(each, floats, room, depth + 1) for each in value[:room]]
        else:
            named = itertools.islice(members(value, form).items(), room)
            inside = {key: outline(each, floats, room, depth + 1) for key, each in named}
        return kind.__name__, None, (len(value),) if form == SEQUENCE else None, inside
    except FAULTS:  # As for a nested tensor, which has no shape.
        return kind.__name__, None, None, None


def _plain_key(key: object) -> str | int:
    return key if type(key) in (str, int) else repr(key)  # type: ignore[return-value]


def walk(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The value itself and all that is in it."""
    yield key, value
    form = forms[type(value)]
    if form in (MAPPING, SEQUENCE, RECORD) and len(key) < _DEEPEST:
        for name, each in members(value, form).items():
            yield from walk(each, (*key, _plain_key(name)))


def _inside(made: Any) -> Any:
    return made[3].items() if isinstance(made[3], dict) else enumerate(made[3] or ())


def fields(made: Any, key: Key = ()) -> Iterator[Field]:
    """An outline's parts, each container before its members."""
    name, dtype, shape, inside = made if type(made) is tuple else (type(made).__name__, *[None] * 3)
    yield {
        "key": key,
        "type": name,
        "dtype": _dtype(dtype),
        "shape": shape and [int(each) for each in shape],
        "text": text(made),
        "has_members": inside is not None,
    }
    if inside:
        for each, member in _inside(made):
            yield from fields(member, (*key, _plain_key(each)))


def _dtype(dtype: object) -> str:
    return "" if dtype is None else str(dtype).removeprefix("torch.")


def text(made: Any) -> str:
    """Such as "{'image': float32 [3, 32, 32], 'label': 1}"."""
    if isinstance(made, str):
        half = _LONGEST_TEXT // 2
        return repr(str(made) if len(made) <= _LONGEST_TEXT else f"{made[:half]}...{made[-half:]}")
    if type(made) is not tuple:
        is_huge = type(made) is int and made.bit_length() > 256
        return "int" if is_huge else f"{made:.6g}" if forms[type(made)] == FLOAT else str(made)
    name: str = made[0]
    dtype, shape, inside = made[1:]
    if inside is not None:
        is_named = isinstance(inside, dict)
        shown = itertools.islice(_inside(made), _SHORT_LIST)
        parts = [f"{_plain_key(key)!r}: " * is_named + text(each) for key, each in shown]
        parts += ["..."] * (len(inside) > _SHORT_LIST)
        brackets = "{}" if is_named else "[]" if name == "list" else "()"
        if name == ARGUMENTS:
            return ", ".join(parts)
        return f"{name} " * (name not in ("dict", "list", "tuple")) + ", ".join(parts).join(
            brackets
        )
    if name == "Image" and shape:
        return f"Image {dtype} {shape[0]}x{shape[1]}"
    if name in ("Tensor", "ndarray") and shape is not None:
        return "ndarray " * (name == "ndarray") + f"{_dtype(dtype)} {list(shape)}"
    return f"{name} of {shape[0]} {dtype}" if shape else str(name)
