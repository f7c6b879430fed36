"""The tensors among a Python frame's variables, and in the lists and dicts among them."""

import contextlib
import itertools
from collections.abc import Iterator

from torchdbg.errors import TorchdbgError
from torchdbg.values.cpython import Interpreter, PyFrame
from torchdbg.values.cpython.describe import as_text
from torchdbg.values.cpython.heap import DICTS, Ref
from torchdbg.values.model import Value

_MOST_ITEMS = 8
_MOST_DEPTH = 2


def tensors_in(python: Interpreter, frame: PyFrame) -> Iterator[tuple[str, Value]]:
    """Each with the expression that gives it. A module's variables are its globals."""
    with contextlib.suppress(TorchdbgError):
        scope = python.scope(frame)
        variables = dict(scope.globals if scope.is_module else {}) | scope.locals
        for name, address in variables.items():
            if address and name.isidentifier() and not name.startswith("__"):
                with contextlib.suppress(TorchdbgError):
                    yield from _within(python, name, Ref(address), 0)


def _within(python: Interpreter, name: str, ref: Ref, depth: int) -> Iterator[tuple[str, Value]]:
    heap = python.heap
    kind = heap.kind(ref)
    if kind in ("tensor", "numpy.ndarray"):
        yield name, python.describe(ref.address)
    elif depth < _MOST_DEPTH and kind in ("list", "tuple"):
        for position, item in enumerate(itertools.islice(heap.items(ref), _MOST_ITEMS)):
            yield from _within(python, f"{name}[{position}]", item, depth + 1)
    elif depth < _MOST_DEPTH and kind in DICTS:
        for key, item in itertools.islice(heap.pairs(ref), _MOST_ITEMS):
            for suffix, value in _within(python, "", item, depth + 1):
                yield f"{name}[{as_text(python.describe(key.address))}]{suffix}", value
