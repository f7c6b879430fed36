"""One stopped CPython process: its frames, their variables, and expressions in them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

from torchdbg.values.cpython.containers import truth
from torchdbg.values.cpython.describe import UNBOUND, describe
from torchdbg.values.cpython.evaluator import Evaluator, parse
from torchdbg.values.cpython.frames import Frames, PyFrame
from torchdbg.values.cpython.heap import Heap, Ref
from torchdbg.values.cpython.layout import PythonLayout
from torchdbg.values.cpython.members import members
from torchdbg.values.cpython.objects import Objects
from torchdbg.values.cpython.scope import Scope
from torchdbg.values.memory import CachedMemory, Read
from torchdbg.values.model import Member, Value
from torchdbg.values.tensors import TensorReader

Given = Mapping[str, object]

_NOTHING: Given = {}
_DEFINITIONS = ("module", "function", "builtin_function_or_method", "type")


class Interpreter:
    """Caches what it reads, so make a new one whenever the process has run."""

    def __init__(
        self,
        read: Read,
        layout: PythonLayout,
        runtime_address: int,
        tensors: Callable[[], TensorReader],
    ) -> None:
        objects = Objects(CachedMemory(read), layout)
        self._frames = Frames(objects, runtime_address)
        self._heap = Heap(objects, tensors)

    def frames(self, thread_ident: int) -> list[PyFrame]:
        """Newest first, for the thread with this pthread_self()."""
        return self._frames.of_thread(thread_ident)

    def states(self) -> dict[int, int]:
        """The address of each thread state, and its thread's ident."""
        return self._frames.states()

    @property
    def heap(self) -> Heap:
        return self._heap

    def find(self, frame: PyFrame, expression: str) -> object:
        """What the expression gives, as a `Ref` if it is an object in the target."""
        return Evaluator(self._heap, self.scope(frame), _NOTHING).evaluate(parse(expression))

    def locals(self, frame: PyFrame) -> list[tuple[str, Value]]:
        """For a module, these include its `globals`."""
        scope = self.scope(frame)
        return self._described((self._globals(scope) if scope.is_module else {}) | scope.locals)

    def globals(self, frame: PyFrame) -> list[tuple[str, Value]]:
        """Other than dunders, modules, functions and classes."""
        return self._described(self._globals(self.scope(frame)))

    def _globals(self, scope: Scope) -> dict[str, int]:
        return {
            name: address
            for name, address in scope.globals.items()
            if not (name.startswith("__") and name.endswith("__"))
            and self._heap.classes.kind(address) not in _DEFINITIONS
        }

    def _described(self, variables: Mapping[str, int]) -> list[tuple[str, Value]]:
        return [(name, self.describe(address)) for name, address in variables.items()]

    def members(self, address: int, start: int, stop: int) -> list[Member]:
        return list(members(self._heap, Ref(address), start, stop))

    def names(self, frame: PyFrame) -> list[str]:
        scope = self.scope(frame)
        return sorted(filter(str.isidentifier, {*scope.locals, *scope.globals}))

    def defines(self, frame: PyFrame, name: str) -> bool:
        """Whether the name is a local, bound or not, or a global."""
        scope = self.scope(frame)
        return name in scope.locals or name in scope.globals

    def evaluate(self, frame: PyFrame | None, expression: str, given: Given = _NOTHING) -> Value:
        """The `given` names, with plain values or tensors, come before the frame's."""
        node, scope = parse(expression), self.scope(frame) if frame else None
        name = node.id if isinstance(node, ast.Name) and node.id not in given else None
        if name and scope and scope.find(name) == 0:
            return UNBOUND
        return describe(self._heap, Evaluator(self._heap, scope, given).evaluate(node))

    def test(self, frame: PyFrame | None, expression: str, given: Given = _NOTHING) -> bool:
        evaluator = Evaluator(self._heap, self.scope(frame) if frame else None, given)
        return truth(self._heap, evaluator.evaluate(parse(expression)))

    def describe(self, address: int) -> Value:
        return describe(self._heap, Ref(address))

    def scope(self, frame: PyFrame) -> Scope:
        return Scope(self._heap.objects, self._heap.classes, frame.address)
