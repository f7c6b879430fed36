"""The objects that the script can reach from some of its variables, and by which names."""

import collections
import gc
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..texts import FAULTS
from .outlines import ARRAY, FLOAT, forms
from .roles import is_own

_DEEPEST = 8
_DATA = (list, tuple, set, dict)


class Way(NamedTuple):
    """The last variable or attribute on the way to an object."""

    name: str
    # The file of the class or function that has it, if that is the user's, and the class.
    file: str
    owner: str = ""


def file_of(kind: type) -> str:
    for each in kind.__mro__:
        codes = (v.__code__ for v in vars(each).values() if type(v) is FunctionType)
        files = [code.co_filename for code in codes if code.co_filename != "<string>"]
        module = getattr(sys.modules.get(each.__module__), "__file__", None)
        if file := next(filter(is_own, [*files, *filter(None, [module])]), None):
            return file
    return ""


def reached(
    roots: Iterable[tuple[Way, Any]],
    is_wanted: Callable[[Any], bool],
    widest: int,
    most: int,
    data_last: bool = False,
) -> Iterator[tuple[Way, Any]]:
    """Nearest first. It runs none of the script's code, and looks at `most` objects.

    With `data_last`, containers inside containers wait until all else has been seen.
    """
    later: collections.deque[tuple[Way, Any, int]] = collections.deque()
    queue = collections.deque((way, value, 0) for way, value in roots)
    seen: dict[int, Any] = {}
    files: dict[type, str] = {}
    while (queue or later) and len(seen) < most:
        way, value, depth = (queue or later).popleft()
        if forms[type(value)] <= FLOAT or id(value) in seen:
            continue
        seen[id(value)] = value
        try:
            if is_wanted(value):
                yield way, value
            elif depth < _DEEPEST:
                inside = itertools.islice(_inside(way, value, files), widest)
                for further, each in inside:
                    is_data = data_last and type(value) in _DATA and type(each) in _DATA
                    (later if is_data else queue).append((further, each, depth + 1))
        except FAULTS:
            continue  # Another thread has changed it.


def _inside(way: Way, value: Any, files: dict[type, str]) -> Iterator[tuple[Way, Any]]:
    kind = type(value)
    for container in (list, tuple, set, collections.deque):
        if issubclass(kind, container):
            yield from ((way, each) for each in container.__iter__(value))
            return
    if issubclass(kind, dict):
        yield from ((way, each) for each in dict.values(value))
    elif forms[kind] == ARRAY:
        yield way, value.base
    elif kind is MethodType:
        yield from ((way, value.__self__), (way, value.__func__))
    elif kind is FunctionType:
        yield from _used_by(value)
    elif kind.__name__ == "partial":
        yield from ((way, each) for each in (value.func, value.args, value.keywords))
    elif kind in (enumerate, zip, map, filter, GeneratorType) or kind.__module__ == "itertools":
        yield from ((way, each) for each in gc.get_referents(value))
    elif issubclass(kind, ModuleType):
        if is_own(file := vars(value).get("__file__") or os.__file__):
            yield from ((Way(name, file), each) for name, each in vars(value).items())
    elif not issubclass(kind, type):
        if kind not in files:
            files[kind] = file_of(kind)
        file = files[kind]
        names: dict[str, Any] = {}
        for each in reversed(kind.__mro__) if file else ():
            names.update((k, v) for k, v in vars(each).items() if not k.startswith("_abc"))
        names.update(object.__getattribute__(value, "__dict__"))
        for name, each in names.items():
            # A library's own attribute means less to the user than their variable.
            yield Way(name, file, kind.__name__) if file or not way.name else way, each


def _used_by(function: FunctionType) -> Iterator[tuple[Way, Any]]:
    code = function.__code__
    if not is_own(file := code.co_filename):
        return
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield Way(name, file), cell.cell_contents
    parameters = reversed(code.co_varnames[: code.co_argcount])
    for name, default in zip(parameters, reversed(function.__defaults__ or ()), strict=False):
        yield Way(name, file), default
    inner = (each for each in code.co_consts if type(each) is type(code))
    for name in itertools.chain(code.co_names, *(each.co_names for each in inner)):
        if name in function.__globals__:
            yield Way(name, file), function.__globals__[name]
