"""The names that a frame can see."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torchdbg.errors import TorchdbgError
from torchdbg.values.cpython.classes import Classes
from torchdbg.values.cpython.frames import UNTAGGED
from torchdbg.values.cpython.objects import Objects
from torchdbg.values.plain import NeedsPython

_CO_OPTIMIZED = 1
_FAST, _CELL, _FREE = 0x20, 0x40, 0x80


class Scope:
    """Maps names to addresses. A local that is not bound has the address 0."""

    def __init__(self, objects: Objects, classes: Classes, frame: int) -> None:
        if not frame:
            raise TorchdbgError("this frame cannot be read")
        self._objects = objects
        self._classes = classes
        self._frame = frame
        layout, memory = objects.layout, objects.memory
        code = self._reference(layout.frame_code)
        is_function = memory.unsigned(code + layout.code_flags, 4) & _CO_OPTIMIZED
        namespace = 0 if is_function else self._reference(layout.frame_locals)
        self.is_module = namespace == self._reference(layout.frame_globals)
        if namespace and classes.kind(namespace) not in ("dict", "OrderedDict"):
            raise NeedsPython("reading this frame's custom namespace")
        self.locals = dict(classes.names_in(namespace)) if namespace and not self.is_module else {}
        # Outside functions, slots hold only comprehension variables and closures.
        for name, address in self._slots(code):
            if (address or is_function) and not self.locals.get(name):
                self.locals[name] = address

    @property
    def globals(self) -> Mapping[str, int]:
        return self._classes.names_in(self._reference(self._objects.layout.frame_globals))

    def find(self, name: str) -> int | None:
        if name in self.locals:
            return self.locals[name]
        if name in self.globals:
            return self.globals[name]
        builtins = self._reference(self._objects.layout.frame_builtins)
        is_dict = self._classes.kind(builtins) == "dict"
        return self._classes.names_in(builtins).get(name) if is_dict else None

    def _reference(self, offset: int) -> int:
        return self._objects.memory.word(self._frame + offset) & UNTAGGED

    def _slots(self, code: int) -> Iterator[tuple[str, int]]:
        objects, layout, word = self._objects, self._objects.layout, self._objects.memory.word
        groups = [list(objects.tuple_items(word(code + offset))) for offset in layout.code_names]
        if layout.code_kinds is None:
            pairs = zip((_FAST, _CELL, _FREE), groups, strict=True)
            kinds = bytes(kind for kind, group in pairs for _ in group)
        else:
            kinds = objects.byte_string(word(code + layout.code_kinds))
        names = (objects.string(name) for group in groups for name in group)
        for position, (name, kind) in enumerate(zip(names, kinds, strict=False)):
            address = self._reference(layout.frame_slots + 8 * position)
            if address and kind & (_CELL | _FREE) and self._classes.kind(address) == "cell":
                address = word(address + layout.cell_value)
            yield name, address
