"""Types, and the namespaces of types and instances."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from torchdbg.values.cpython.objects import Objects
from torchdbg.values.memory import ReadError
from torchdbg.values.plain import NeedsPython

_INLINE_VALUES, _MANAGED_DICT, _HEAP_TYPE = 1 << 2, 1 << 4, 1 << 9
_STR_SUBCLASS, _TYPE_SUBCLASS = 1 << 28, 1 << 31
_VALUES_ARE_VALID = 3  # The byte in the header of inline values.
_MOST_BASES = 1000

# The types that we can see into, by the name that C gives them.
_KINDS = {
    name: name
    for name in (
        *("NoneType", "bool", "int", "float", "complex", "str", "bytes"),
        *("tuple", "list", "set", "frozenset", "dict", "type", "module", "cell"),
        *("function", "method", "builtin_function_or_method", "member_descriptor"),
        *("torch.Size", "torch.dtype", "torch.device", "numpy.ndarray", "numpy.generic"),
    )
} | {
    "collections.OrderedDict": "OrderedDict",
    "collections._tuplegetter": "tuplegetter",
    "_collections._tuplegetter": "tuplegetter",
    "torch._C.TensorBase": "tensor",
    "torch._C._TensorBase": "tensor",
    "numpy.float64": "float",
    "numpy.str_": "str",
    "numpy.bytes_": "bytes",
}


@dataclass(frozen=True)
class Class:
    address: int
    c_name: str
    """With the module for a type written in C, but not for one made by a class statement."""
    name: str
    flags: int
    mro: tuple[int, ...]


@dataclass(frozen=True)
class Member:
    """An entry in the namespace of a class."""

    owner: Class
    address: int
    """0 if the owner is a built-in type whose dict is out of reach."""


class Classes:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._classes: dict[int, Class] = {}
        self._kinds: dict[int, str] = {}
        self._dicts: dict[int, dict[str, int]] = {}

    def of(self, address: int) -> Class:
        """The class of an object."""
        return self.at(self._objects.type_of(address))

    def at(self, address: int) -> Class:
        if address not in self._classes:
            self._classes[address] = self._read(address)
        return self._classes[address]

    def _read(self, address: int) -> Class:
        layout, word = self._layout, self._memory.word
        if not word(self._objects.type_of(address) + layout.type_flags) & _TYPE_SUBCLASS:
            raise ReadError(f"no valid type at {address:#x}")
        c_name = self._memory.c_string(word(address + layout.type_name))
        flags = word(address + layout.type_flags)
        if flags & _HEAP_TYPE:
            name = self._objects.string(word(address + layout.type_qualname))
        else:
            name = c_name.rpartition(".")[2]
        bases = word(address + layout.type_mro)
        mro = tuple(islice(self._objects.tuple_items(bases), _MOST_BASES)) if bases else (address,)
        return Class(address, c_name, name, flags, mro)

    def mro(self, cls: Class) -> list[Class]:
        return [self.at(address) for address in cls.mro]

    def kind(self, address: int) -> str:
        """The nearest type that we can see into among an object's bases, or ""."""
        cls = self.of(address)
        if cls.address not in self._kinds:
            self._kinds[cls.address] = next(filter(None, map(self.own_kind, self.mro(cls))), "")
        return self._kinds[cls.address]

    def own_kind(self, cls: Class) -> str:
        # A class statement can take the name of a built-in type, but not a dotted one.
        is_namesake = cls.flags & _HEAP_TYPE and "." not in cls.c_name
        return "" if is_namesake else _KINDS.get(cls.c_name, "")

    def full_name(self, cls: Class) -> str:
        if not cls.flags & _HEAP_TYPE:
            return cls.c_name
        module = self.text(self.namespace(cls).get("__module__", 0))
        return f"{module}.{cls.name}" if module not in (None, "builtins") else cls.name

    def text(self, address: int) -> str | None:
        """The object's text, if it is a str."""
        is_text = address and self.of(address).flags & _STR_SUBCLASS
        return self._objects.string(address) if is_text else None

    def slot(self, cls: Class, offset: int) -> int:
        return self._memory.word(cls.address + offset)

    def namespace(self, cls: Class) -> Mapping[str, int]:
        if mapping := self.slot(cls, self._layout.type_dict):
            return self.names_in(mapping)
        if cls.c_name not in self._layout.builtin_names:
            raise NeedsPython(f"looking into a {cls.c_name}")
        return dict.fromkeys(self._layout.builtin_names[cls.c_name].split(), 0)

    def find(self, cls: Class, name: str) -> Member | None:
        """Look a name up along the MRO."""
        for base in self.mro(cls):
            namespace = self.namespace(base)
            if name in namespace:
                return Member(base, namespace[name])
        return None

    def names_in(self, mapping: int) -> Mapping[str, int]:
        """The items of a dict whose keys are strings."""
        if mapping not in self._dicts:
            self._dicts[mapping] = self._by_name(self._objects.dict_items(mapping))
        return self._dicts[mapping]

    def attributes(self, address: int) -> Mapping[str, int]:
        """What `__dict__` would hold, whether or not the object has made one yet."""
        layout, word, cls = self._layout, self._memory.word, self.of(address)
        if layout.managed_dict is None or not cls.flags & _MANAGED_DICT:
            offset = self._dict_offset(address, cls)
            mapping = word(address + offset) if offset else 0
            return self.names_in(mapping) if mapping else {}
        mapping = word(address + layout.managed_dict)
        if mapping and not mapping & 1:
            return self.names_in(mapping)
        values = self._bare_values(address, cls)
        if not values:
            return {}
        keys = self.slot(cls, layout.type_shared_keys)
        return self._by_name(self._objects.split_items(keys, values))

    def _bare_values(self, address: int, cls: Class) -> int:
        layout = self._layout
        if layout.values_pointer is not None:
            pointer = self._memory.word(address + layout.values_pointer)
            return pointer and pointer + (layout.values_tag or 0)
        if layout.values_inline and cls.flags & _INLINE_VALUES:
            values = address + self.slot(cls, layout.type_basicsize)
            return values if self._memory.unsigned(values + _VALUES_ARE_VALID, 1) else 0
        return 0

    def _dict_offset(self, address: int, cls: Class) -> int:
        offset = self._memory.signed(cls.address + self._layout.type_dictoffset)
        if offset >= 0:
            return offset
        # Counted from the end of an object of variable size.
        items = abs(self._memory.signed(address + self._layout.size))
        size = self.slot(cls, self._layout.type_basicsize)
        size += items * self.slot(cls, self._layout.type_itemsize)
        return (size + 7) // 8 * 8 + offset

    def _by_name(self, items: Iterable[tuple[int, int]]) -> dict[str, int]:
        return {name: value for key, value in items if (name := self.text(key)) is not None}
