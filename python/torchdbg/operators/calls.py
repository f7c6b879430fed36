"""The operator calls that a thread is in, as the watcher keeps them."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchdbg.operators import wire
from torchdbg.operators.wire import Event, Kind, Scope
from torchdbg.values import rtti
from torchdbg.values.memory import Memory, ReadError
from torchdbg.values.model import Items, Text, Unavailable
from torchdbg.values.plain import Listed, Symbol, show
from torchdbg.values.tensors import TensorReader
from torchdbg.values.torch_layout import TorchLayout

ENGINE_PREFIX = "autograd::engine::"

ENUMS = {
    "layout": "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged",
    "memory_format": "contiguous_format preserve_format channels_last channels_last_3d",
}
_MOST_THREADS = 100_000
# After the virtual table and the reference counts of an intrusive_ptr's target.
_FIRST_MEMBER = 16


@dataclass(frozen=True)
class Place:
    """The user's Python line behind a call, and the module that it was in."""

    file: str
    line: int
    function: str
    # As named_modules() of the outermost module has it, so that one's own is "".
    module: str | None = None
    module_type: str | None = None


@dataclass(frozen=True)
class Call:
    name: str
    overload: str
    scope: Scope
    # 1 for the outermost.
    depth: int
    # An address in the stack frame that made the call.
    stack_address: int
    # In backward, the forward call's, unless it is Python that makes this one.
    place: Place | None
    is_from_python: bool
    schema: int
    values: int
    argument_count: int

    @property
    def title(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def is_node(self) -> bool:
        return self.scope is Scope.BACKWARD and not self.name.startswith(ENGINE_PREFIX)


@dataclass(frozen=True)
class Activity:
    """One thread's calls, outermost first, and why the watcher has stopped it, if it has."""

    calls: tuple[Call, ...] = ()
    events: Event = Event.NONE
    # Breakpoints' numbers, each with whether its condition is known to hold.
    hits: tuple[tuple[int, bool], ...] = ()
    results: int = 0
    result_count: int = 0
    # What the NaN check has stopped it for, as JSON.
    nan_text: bytes = b""


def meaning(name: str, value: object, layout: TorchLayout) -> object:
    """The dispatcher passes enums as integers. Their names say what they are."""
    if type(value) is int and name.endswith("dtype") and value in layout.dtypes:
        return Symbol.dtype(layout.dtypes[value].name)
    if type(value) is int and 0 <= value < len(names := ENUMS.get(name, "").split()):
        return Symbol(f"torch.{names[value]}")
    return value


def device_name(bits: int, layout: TorchLayout) -> str:
    code, number = struct.unpack("bb", struct.pack("<H", bits & 0xFFFF))
    name = layout.devices.get(code, f"device type {code}")
    return f"{name}:{number}" if number >= 0 else name


class CallReader:
    """`hint_of` gives the example value of a Python SymNode, or nothing."""

    def __init__(
        self,
        memory: Memory,
        control: int,
        layout: TorchLayout,
        string_size: int,
        hint_of: Callable[[int], str],
    ) -> None:
        self._hint_of = hint_of
        self._memory = memory
        self._control = control
        self._layout = layout
        self._string_size = string_size
        self._tensors = TensorReader(memory.read, layout)
        self._places: dict[int, Place] = {}

    def activity(self, ident: int) -> Activity:
        """Of a thread that is stopped."""
        memory = self._memory
        thread = memory.word(self._control + wire.Control.THREADS)
        for _ in range(_MOST_THREADS):
            if not thread:
                break
            head = wire.THREAD_HEAD.unpack(memory.read(thread, wire.THREAD_HEAD.size))
            following, owner, depth, events, hit_count, *hits, first_result, result_count, _, _ = (
                head
            )
            if owner == ident:
                values = thread + wire.THREAD_VALUES
                data = memory.read(thread + wire.THREAD_HEAD.size, depth * wire.CALL.size)
                records = enumerate(wire.CALL.iter_unpack(data), 1)
                return Activity(
                    tuple(self._call(depth, record, values) for depth, record in records),
                    Event(events),
                    tuple((abs(each), each > 0) for each in hits[:hit_count]),
                    values + first_result * wire.VALUE.size,
                    result_count if events & Event.ENDING else 0,
                    self._nan_text(thread) if events & Event.NOT_FINITE else b"",
                )
            thread = following
        return Activity()

    def _nan_text(self, thread: int) -> bytes:
        return self._memory.read(*self._memory.array(thread + wire.THREAD_NAN_TEXT, 2))

    def _call(self, depth: int, record: tuple[int, ...], values: int) -> Call:
        address, name, schema, place, scope, is_from_python, first, count, *_ = record
        memory = self._memory
        return Call(
            name=memory.c_string(name),
            overload=memory.c_string(memory.word(schema + self._string_size)) if schema else "",
            scope=Scope(scope),
            depth=depth,
            stack_address=address,
            place=self._place(place) if place else None,
            is_from_python=bool(is_from_python),
            schema=schema,
            values=values + first * wire.VALUE.size,
            argument_count=count,
        )

    def _place(self, address: int) -> Place:
        if address not in self._places:
            file, line, *texts = wire.PLACE.unpack(self._memory.read(address, wire.PLACE.size))
            function, *module = (self._memory.c_string(each) if each else None for each in texts)
            path = self._memory.c_string(file, 4096, "surrogateescape")
            self._places[address] = Place(path, line, function or "", *module)
        return self._places[address]

    def arguments(self, call: Call) -> dict[str, object]:
        """By their names in the schema. A node has `grad` or, if there are several, `grads`."""
        values = self._values(call.values, call.argument_count)
        if not call.schema:
            names = ("grad", "grads") if call.scope is Scope.BACKWARD else ("input", "inputs")
            return {names[0]: values[0]} if len(values) == 1 else {names[1]: Listed(values)}
        memory = self._memory
        begin, end = memory.array(call.schema + 2 * self._string_size, 2)
        starts = range(begin, end, (end - begin) // len(values)) if values else ()
        named = zip((memory.c_string(memory.word(each)) for each in starts), values, strict=True)
        return {name: meaning(name, value, self._layout) for name, value in named}

    def results(self, activity: Activity) -> list[object]:
        return self._values(activity.results, activity.result_count)

    def _values(self, address: int, count: int) -> list[object]:
        def records() -> Iterator[tuple[int, ...]]:
            for at in range(address, 1 << 64, wire.VALUE.size):
                yield wire.VALUE.unpack(self._memory.read(at, wire.VALUE.size))

        stream = records()
        return [self._value(stream) for _ in range(count)]

    def _value(self, stream: Iterator[tuple[int, ...]]) -> object:
        kind, count, _, payload = next(stream)
        match kind:
            case Kind.TENSOR:
                return self._tensors.tensor(payload)
            case Kind.STRING:
                return self._memory.read(payload, count).decode(errors="replace")
            case Kind.LIST:
                items = Listed(self._value(stream) for _ in range(count))
                return items if count == payload else Items("[]", tuple(map(show, items)), payload)
            case Kind.COMPLEX:
                return complex(*(wire.as_real(next(stream)[3]) for _ in range(2)))
            case Kind.OTHER:
                return self._other(payload)
        return scalar(kind, payload, self._layout)

    def _other(self, address: int) -> object:
        with contextlib.suppress(ReadError):
            name = rtti.class_name(self._memory, address)
            hint = ""
            if name == "PythonSymNodeImpl":
                hint = self._hint_of(self._memory.word(self._memory.word(address + _FIRST_MEMBER)))
            reason = "symbolic" + f", {hint} in this example" * bool(hint)
            return Unavailable(reason) if "SymNode" in name else Text(f"<{name}>")
        return Unavailable("a value of a kind that cannot be read")


def scalar(kind: int, payload: int, layout: TorchLayout) -> object:
    match kind:
        case Kind.NONE:
            return None
        case Kind.BOOL:
            return bool(payload)
        case Kind.INTEGER:
            return payload
        case Kind.REAL:
            return wire.as_real(payload)
        case Kind.DEVICE:
            return Symbol.device(device_name(payload, layout))
    return Unavailable("too long to keep" if kind == Kind.NO_ROOM else "not a plain value")
