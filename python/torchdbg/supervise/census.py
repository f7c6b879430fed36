"""The sizes of a running script's containers, read from outside. Two of them show what grows."""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torchdbg.agent.plumbing import is_users
from torchdbg.errors import TorchdbgError
from torchdbg.machine import WORD_SIZE
from torchdbg.values.cpython import Interpreter, PyFrame
from torchdbg.values.cpython.heap import DICTS, SETS, Heap, Ref

_MOST_OBJECTS, _DEEPEST, _FEW = 1500, 4, 8
_SMALL_OBJECT = 64
_METHOD_OWNER = 3 * WORD_SIZE
_COUNTED = ("collections.deque", "bytearray")
_FUNCTION_CACHE = "functools._lru_cache_wrapper"
_OPAQUE = ("function", "builtin_function_or_method", "method", "int", "float", "bool", "NoneType")


@dataclass(frozen=True)
class Count:
    address: int
    # None for a tensor or an array.
    length: int | None
    is_function_cache: bool = False


class Census:
    def __init__(self, python: Interpreter, frames: Iterable[PyFrame]) -> None:
        self._heap = python.heap
        self.files: dict[str, None] = {}
        # By the name that the script would use.
        self.counts: dict[str, Count] = {}
        roots: list[tuple[str, int]] = []
        for frame in frames:
            if is_users(frame.file):
                self.files[frame.file] = None
                scope = python.scope(frame)
                roots += [*scope.locals.items(), *scope.globals.items()]
            elif frame.function == "_worker_loop":
                roots.append(("self", python.scope(frame).locals.get("dataset", 0)))
        self._walk(roots)

    def _walk(self, roots: list[tuple[str, int]]) -> None:
        waiting = collections.deque((*each, 0) for each in roots)
        seen: set[tuple[int, str]] = set()
        while waiting and len(seen) < _MOST_OBJECTS:
            name, address, depth = waiting.popleft()
            if not address or name.endswith("__"):
                continue
            # The line that fills it may know it by any of its names.
            if (visit := (address, name.rpartition(".")[2])) in seen:
                continue
            seen.add(visit)
            with contextlib.suppress(TorchdbgError):  # It is running, and may have freed this.
                inside = list(self._count(name, address))
                waiting.extend((*each, depth + 1) for each in inside if depth < _DEEPEST)

    def _count(self, name: str, address: int) -> Iterator[tuple[str, int]]:
        """Yields what is inside it."""
        heap, classes = self._heap, self._heap.classes
        kind, cls = classes.kind(address), classes.of(address)
        if kind == "method":
            yield "self", heap.objects.memory.word(address + _METHOD_OWNER)
        elif kind in _OPAQUE:
            return
        elif kind in ("tensor", "numpy.ndarray"):
            self.counts[name] = Count(address, None)
        elif cls.c_name == _FUNCTION_CACHE:
            cache = _first_dict(heap, address)
            name = classes.text(classes.attributes(address).get("__name__", 0)) or name
            self.counts[name] = Count(cache, heap.size(Ref(cache)), is_function_cache=True)
        elif cls.c_name in _COUNTED:
            self.counts[name] = Count(address, heap.objects.size(address))
        elif (length := heap.size(Ref(address))) is not None:
            if name not in self.counts or length > (self.counts[name].length or 0):
                self.counts[name] = Count(address, length)
            if kind in DICTS and length <= _FEW:
                yield from ((f"{name}[...]", each.address) for _, each in heap.pairs(Ref(address)))
        elif kind == "module":
            own = classes.attributes(address)
            if is_users(file := classes.text(own.get("__file__", 0)) or ""):
                self.files[file] = None
                yield from own.items()
        elif kind == "type":
            own = classes.namespace(classes.at(address))
            if classes.text(own.get("__module__", 0)) in ("__main__", "__mp_main__"):
                yield from ((f"{name}.{key}", each) for key, each in own.items())
        else:
            # The class holds its methods' caches.
            own = {**classes.namespace(cls), **classes.attributes(address)}
            yield from ((f"{name}.{key}", each) for key, each in own.items())


def _first_dict(heap: Heap, address: int) -> int:
    for offset in range(2 * WORD_SIZE, 16 * WORD_SIZE, WORD_SIZE):
        with contextlib.suppress(TorchdbgError):
            if heap.classes.kind(inside := heap.objects.memory.word(address + offset)) == "dict":
                return inside
    raise TorchdbgError("it has no dict")


def weigh(heap: Heap, address: int, depth: int = 0) -> tuple[int, bool]:
    """Roughly its bytes, from a few of its items; and whether a tensor in it has a graph."""
    ref = Ref(address)
    kind, length = heap.kind(ref), heap.size(ref)
    if kind in ("tensor", "numpy.ndarray") and (tensor := heap.tensor(ref)):
        return _SMALL_OBJECT + tensor.numel * tensor.itemsize, tensor.grad_fn is not None
    if heap.classes.of(address).c_name == "bytearray":
        return heap.objects.size(address), False
    if (
        kind in ("str", "bytes")
        or depth == _DEEPEST
        or kind in _OPAQUE
        or kind in ("type", "module")
    ):
        return _SMALL_OBJECT + (length or 0), False
    if kind in DICTS:
        items = [value.address for _, value in itertools.islice(heap.pairs(ref), _FEW)]
    elif kind in SETS:
        items = [each.address for each in itertools.islice(heap.items(ref), _FEW)]
    elif length is not None:
        items = [heap.item(ref, at).address for at in range(length)[-_FEW:]]
    elif heap.classes.of(address).c_name in _COUNTED:
        raise TorchdbgError("its items cannot be read")
    else:
        items = list(heap.classes.attributes(address).values())[:_FEW]
    weights = [weigh(heap, each, depth + 1) for each in items[: _FEW >> depth]]
    mean = sum(size for size, _ in weights) // max(len(weights), 1)
    return _SMALL_OBJECT + mean * (length or len(items)), any(graph for _, graph in weights)
