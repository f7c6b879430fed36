"""What an expression evaluates to, as plain data. Front ends render it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Inside:
    """How to ask for a value's members, until the process runs."""

    # A Python object's address, or the number under which gdb keeps a C++ value.
    key: int
    is_python: bool
    # How many items it has, if it is a container. They can be asked for a page at a time.
    length: int | None = None


@dataclass(frozen=True)
class Text:
    """A value that is only shown: a number, a string, a repr."""

    text: str
    inside: Inside | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Unavailable:
    """A value that cannot be shown truthfully, and why: "not initialised yet"."""

    reason: str


@dataclass(frozen=True)
class Items:
    """A sequence or set. It was cut short if `total` is more than `len(items)`."""

    brackets: str
    items: tuple[Value, ...]
    total: int
    label: str = ""
    inside: Inside | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Record:
    """A dict or struct. It was cut short if `total` is more than `len(fields)`."""

    label: str
    fields: tuple[tuple[str, Value], ...]
    total: int
    inside: Inside | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Tensor:
    """A tensor or a numpy array: where its elements are, but not the elements."""

    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements. Only a numpy array has negative ones."""
    storage_offset: int
    device: str
    address: int
    """Of the first element; 0 if there is no data."""
    is_conj: bool = False
    is_neg: bool = False
    requires_grad: bool = False
    grad_fn: str | None = None
    has_grad: bool = False
    layout: str = "strided"
    unreadable: str | None = None
    """Why the elements cannot be read."""
    has_shape: bool = True
    """False for nested and symbolic sizes. Then `shape` is (), and means nothing."""
    is_zero: bool = False
    """A ZeroTensor, which has values but no memory."""
    grad_impl: int = 0
    """The address of the gradient's TensorImpl."""
    impl: int = field(default=0, compare=False)
    storage: int = field(default=0, compare=False)
    """The addresses of its TensorImpl and StorageImpl; 0 where it has none."""
    facts: str = ""
    """What is known of a sparse or quantized tensor: "scale 0.1 zero_point 0"."""
    byte_values: tuple[float, ...] | None = field(default=None, repr=False, compare=False)
    """For one-byte float types, the value of each byte."""

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


Value = Text | Unavailable | Items | Record | Tensor


@dataclass(frozen=True)
class Member:
    name: str
    value: Value
    # What gives it when written after its owner, such as `.weight` or `[3]`, if anything does.
    suffix: str | None
