"""The target's objects as operands: references, and the plain values that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchdbg.errors import TorchdbgError
from torchdbg.values.cpython import ndarrays
from torchdbg.values.cpython.classes import Classes
from torchdbg.values.cpython.objects import Objects
from torchdbg.values.model import Tensor, Text, Unavailable
from torchdbg.values.plain import NeedsPython, Size, Symbol
from torchdbg.values.tensors import TensorReader

SCALARS = ("NoneType", "bool", "int", "float", "complex", "str", "bytes")
SEQUENCES = ("tuple", "list", "torch.Size")
SETS = ("set", "frozenset")
DICTS = ("dict", "OrderedDict")

_MOST_OPERAND_ITEMS = 100_000
_MOST_OPERAND_DEPTH = 32
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor"
_OPERATORS = frozenset(
    [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert")]
    + [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r")]
)


@dataclass(frozen=True)
class Ref:
    """An object in the target."""

    address: int


class Heap:
    def __init__(self, objects: Objects, tensors: Callable[[], TensorReader]) -> None:
        self.objects = objects
        self.classes = Classes(objects)
        self.tensors = tensors
        # One copy of each, so that a NaN is found in a tuple that holds that very object.
        self._scalars: dict[int, object] = {}

    def kind(self, value: object) -> str:
        return self.classes.kind(value.address) if isinstance(value, Ref) else ""

    def type_name(self, value: object) -> str:
        return (
            self.classes.of(value.address).name if isinstance(value, Ref) else type(value).__name__
        )

    def definer(self, ref: Ref, method: str) -> str | None:
        """The full name of the class that gives the object this method."""
        member = self.classes.find(self.classes.of(ref.address), method)
        return self.classes.full_name(member.owner) if member else None

    def require_builtin(self, ref: Ref, *methods: str) -> None:
        """Refuse if a subclass has its own idea of what these methods do."""
        for cls in self.classes.mro(self.classes.of(ref.address)):
            if self.classes.own_kind(cls):
                return
            if own := sorted(self.classes.namespace(cls).keys() & methods):
                raise NeedsPython(f"{cls.name}.{own[0]}")

    def scalar(self, address: int) -> object:
        """The value of an object whose kind is among SCALARS."""
        if address not in self._scalars:
            readers: dict[str, Callable[[int], object]] = {
                "NoneType": lambda _: None,
                "bool": lambda address: bool(self.objects.integer(address)),
                "int": self.objects.integer,
                "float": self.objects.real,
                "complex": self.objects.complex_number,
                "str": self.objects.string,
                "bytes": self.objects.byte_string,
            }
            self._scalars[address] = readers[self.classes.kind(address)](address)
        return self._scalars[address]

    def size(self, ref: Ref) -> int | None:
        """The length of a built-in container or string, whatever a subclass says."""
        kind = self.kind(ref)
        if kind in SEQUENCES or kind == "bytes":
            return self.objects.size(ref.address)
        if kind in DICTS:
            return self.objects.dict_size(ref.address)
        if kind in SETS:
            return self.objects.set_size(ref.address)
        return self.objects.string_length(ref.address) if kind == "str" else None

    def item(self, ref: Ref, position: int) -> Ref:
        read = self.objects.list_item if self.kind(ref) == "list" else self.objects.tuple_item
        return Ref(read(ref.address, position))

    def items(self, ref: Ref) -> Iterator[Ref]:
        """Of a sequence or a set, or the keys of a dict."""
        if self.kind(ref) in SETS:
            return map(Ref, self.objects.set_items(ref.address))
        if self.kind(ref) in DICTS:
            return (key for key, _ in self.pairs(ref))
        return (self.item(ref, position) for position in range(self.objects.size(ref.address)))

    def pairs(self, ref: Ref) -> Iterator[tuple[Ref, Ref]]:
        is_ordered = self.kind(ref) == "OrderedDict"
        read = self.objects.ordered_dict_items if is_ordered else self.objects.dict_items
        return ((Ref(key), Ref(value)) for key, value in read(ref.address))

    def symbol(self, ref: Ref) -> Symbol:
        if self.kind(ref) == "torch.dtype":
            return Symbol.dtype(self.tensors().dtype_of(ref.address))
        return Symbol.device(self.tensors().device_of(ref.address))

    def tensor(self, value: object) -> Tensor | None:
        """The value as a tensor, if it is one or a numeric numpy array."""
        if not isinstance(value, Ref):
            return value if isinstance(value, Tensor) else None
        kind = self.kind(value)
        if kind == "numpy.ndarray":
            if self.type_name(value) == "MaskedArray":
                raise NeedsPython("applying a masked array's mask")
            return ndarrays.array(self.objects.memory, value.address)
        if kind == "numpy.generic":
            return ndarrays.scalar(value.address, self.classes.of(value.address).c_name)
        if kind != "tensor":
            return None
        reader = self.tensors()
        tensor = reader.tensor(reader.impl_of(value.address))
        if isinstance(tensor, Text | Unavailable):
            raise TorchdbgError(tensor.text if isinstance(tensor, Text) else tensor.reason)
        assert isinstance(tensor, Tensor)
        return tensor

    def plain(self, value: object, *, for_equality: bool = False, depth: int = 0) -> object:
        """An equivalent in this process, on which Python's operators give the target's answers.

        With `for_equality`, an object that equals only itself stays a Ref.
        """
        if depth > _MOST_OPERAND_DEPTH:
            raise TorchdbgError("the value is nested too deeply to compute with")
        kind = self.kind(value)
        if isinstance(value, Tensor) or kind in ("tensor", "numpy.ndarray", "numpy.generic"):
            raise NeedsPython("an operator on a tensor or array", "; .item() gives a plain number")
        if isinstance(value, Text):
            raise NeedsPython(f"an operator on {value.text}")
        if isinstance(value, Ref):
            if kind in ("torch.dtype", "torch.device"):
                return self.symbol(value)
            if kind not in SCALARS + SEQUENCES:
                definers = {self.definer(value, "__eq__"), self.definer(value, "__ne__")}
                if for_equality and definers == {"object"}:
                    return value
                raise NeedsPython(f"an operator on a {self.type_name(value)}")
            self.require_builtin(value, *_OPERATORS)
            if kind in SCALARS:
                return self.scalar(value.address)
            if self.objects.size(value.address) > _MOST_OPERAND_ITEMS:
                raise TorchdbgError(f"the {kind} is too long to compute with")
            value = {"tuple": tuple, "list": list, "torch.Size": Size}[kind](self.items(value))
        if isinstance(value, tuple | list):
            return type(value)(
                self.plain(item, for_equality=for_equality, depth=depth + 1) for item in value
            )
        return value
