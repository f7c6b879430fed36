"""Turn the target's objects into Values, reading no more than will be shown."""

from __future__ import annotations

from itertools import islice

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.values.cpython.heap import DICTS, SCALARS, SEQUENCES, SETS, Heap, Ref
from torchdbg.values.memory import ReadError
from torchdbg.values.model import Inside, Items, Record, Tensor, Text, Unavailable, Value
from torchdbg.values.plain import MOST_CHARACTERS, MOST_INT_BITS, MOST_ITEMS, show, show_text

UNBOUND = Unavailable("not assigned yet")

_MOST_DEPTH = 3
_MOST_VALUES = 2000  # In one description, however it is nested.
_BRACKETS = {"tuple": "()", "list": "[]", "torch.Size": "[]", "set": "{}", "frozenset": "{}"}


def describe(heap: Heap, value: object) -> Value:
    return _Describer(heap).describe(value, 0)


class _Describer:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._objects = heap.objects
        self._classes = heap.classes
        self._values_left = _MOST_VALUES

    def describe(self, value: object, depth: int) -> Value:
        if not isinstance(value, Ref):
            return show(value, lambda item: self.describe(item, depth + 1))
        if not value.address:
            return UNBOUND
        try:
            return self._object(value, depth)
        except Cancelled:
            raise
        except TorchdbgError as error:
            return Unavailable(str(error))

    def _object(self, ref: Ref, depth: int) -> Value:
        kind, cls = self._heap.kind(ref), self._classes.of(ref.address)
        subclass = "" if self._classes.own_kind(cls) else cls.name
        if kind in SCALARS:
            text = self._scalar(ref.address, kind)
            return Text(f"{subclass}({text})" if subclass else text)
        if kind in SEQUENCES + SETS + DICTS:
            return self._container(ref, kind, subclass, depth)
        if kind in ("torch.dtype", "torch.device"):
            return show(self._heap.symbol(ref))
        if tensor := self._heap.tensor(ref):
            return tensor
        if name := self._named(ref.address, kind):
            return Text(name)
        inside = Inside(ref.address, True) if self._has_attributes(ref.address) else None
        return Text(f"<{cls.name} object at {ref.address:#x}>", inside)

    def _has_attributes(self, address: int) -> bool:
        try:
            return bool(self._classes.attributes(address) or slot_names(self._heap, address))
        except ReadError:
            return False

    def _scalar(self, address: int, kind: str) -> str:
        objects = self._objects
        if kind == "str":
            start = objects.string_start(address, MOST_CHARACTERS)
            return show_text(start, objects.string_length(address)).text
        if kind == "bytes":
            data = objects.byte_string(address, MOST_CHARACTERS)
            return show_text(data, objects.size(address)).text
        if kind == "int":
            bits = (abs(objects.digit_count(address)) - 1) * objects.layout.int_bits
            if bits > MOST_INT_BITS:
                return f"<int of more than {bits} bits>"
        return as_text(show(self._heap.scalar(address)))

    def _container(self, ref: Ref, kind: str, subclass: str, depth: int) -> Value:
        heap, total = self._heap, self._heap.size(ref) or 0
        count = min(total, MOST_ITEMS, self._values_left) if depth < _MOST_DEPTH else 0
        self._values_left -= count
        inside = Inside(ref.address, True, total) if total else None
        if kind in DICTS:
            fields = tuple(
                (as_text(self.describe(key, depth + 1)), self.describe(value, depth + 1))
                for key, value in islice(heap.pairs(ref), count)
            )
            return Record(subclass or ("" if kind == "dict" else kind), fields, total, inside)
        items = tuple(self.describe(item, depth + 1) for item in islice(heap.items(ref), count))
        is_evident = kind in ("tuple", "list") or (kind == "set" and total)
        return Items(
            _BRACKETS[kind], items, total, subclass or ("" if is_evident else kind), inside
        )

    def _named(self, address: int, kind: str) -> str | None:
        layout, memory = self._objects.layout, self._objects.memory
        if kind == "type":
            return f"<class {self._classes.full_name(self._classes.at(address))!r}>"
        if kind == "module":
            name = self._classes.text(self._classes.attributes(address).get("__name__", 0))
            return f"<module {name or '?'!r}>"
        if kind == "function":
            return f"<function {function_name(self._heap, address)}>"
        if kind == "builtin_function_or_method":
            return f"<built-in function {builtin_name(self._heap, address)}>"
        if kind == "method":
            function = memory.word(address + layout.method_function)
            if self._classes.kind(function) == "function":
                return f"<bound method {function_name(self._heap, function)}>"
        return None


def slot_names(heap: Heap, address: int) -> list[str]:
    classes = heap.classes
    spaces = (classes.namespace(each) for each in classes.mro(classes.of(address)))
    return [
        name
        for space in spaces
        if "__slots__" in space
        for name, member in space.items()
        if member and classes.kind(member) == "member_descriptor"
    ]


def function_name(heap: Heap, address: int) -> str:
    objects = heap.objects
    return objects.string(objects.memory.word(address + objects.layout.function_qualname))


def builtin_name(heap: Heap, address: int) -> str:
    memory = heap.objects.memory
    definition = memory.word(address + heap.objects.layout.builtin_definition)
    return memory.c_string(memory.word(definition))


def as_text(value: Value) -> str:
    """One line, for the key of a dict."""
    if isinstance(value, Text):
        return value.text
    if isinstance(value, Unavailable):
        return f"<{value.reason}>"
    if isinstance(value, Tensor):
        return f"<{value.dtype} {list(value.shape)} tensor>"
    if isinstance(value, Record):
        return f"{value.label}{{...}}"
    parts = [as_text(item) for item in value.items] + ["..."] * (value.total > len(value.items))
    comma = "," if value.brackets == "()" and value.total == 1 else ""
    text = f"{value.brackets[0]}{', '.join(parts)}{comma}{value.brackets[1]}"
    return f"{value.label}({text})" if value.label else text
