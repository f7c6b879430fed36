"""Print, as JSON, where this CPython keeps the parts of its objects, frames and threads.

A standalone script, run by the target's interpreter. It makes objects with known contents and
searches their memory; an offset counts only if it is the one place that fits every sample.
A field that this interpreter does not have is null.
"""

from __future__ import annotations

import _thread
import collections
import ctypes
import json
import opcode
import os
import struct
import sys
import types

from .probe_memory import MEMORY, NotFound, only, peek, word

TYPE_CHECKING = False  # Importing typing would be a third of the running time.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_UNTAGGED = ~3  # Frames may keep flags in the low bits of their references.
_SLOT_DESCR_GET, _SLOT_DESCR_SET, _SLOT_GETATTRO = 54, 55, 58  # From the stable ABI.


def matches(data: bytes, wanted: bytes, step: int = 8) -> list[int]:
    return [n for n in range(0, len(data), step) if data.startswith(wanted, n)]


def offsets(address: int, value: int, size: int, code: str = "q") -> list[int]:
    return matches(peek(address, size), struct.pack(code, value), struct.calcsize(code))


def field(what: str, *samples: tuple[object, int], code: str = "q") -> int:
    """Where each (object, value) sample has its value, after the object's header."""
    found = [set(offsets(id(obj), value, type(obj).__basicsize__, code)) for obj, value in samples]
    return int(only(what, (n for n in set.intersection(*found) if n >= object.__basicsize__)))


def pointer(what: str, obj: object, fits: Callable[[int], object]) -> int:
    """Where the object has a pointer that `fits`."""
    places = range(object.__basicsize__, type(obj).__basicsize__, 8)
    return int(only(what, (n for n in places if fits(word(id(obj) + n)))))


def starts(data: bytes) -> Callable[[int], bool]:
    return lambda address: peek(address, len(data)) == data


def ids(*objects: object) -> bytes:
    return struct.pack(f"{len(objects)}Q", *map(id, objects))


def inline(what: str, obj: object, data: bytes) -> int:
    return int(only(what, matches(peek(id(obj), obj.__sizeof__()), data, 4)))


def call(name: str, *arguments: int) -> int:
    function = ctypes.pythonapi[name]
    function.restype = ctypes.c_size_t
    return int(function(*map(ctypes.c_size_t, arguments)))


def probe_scalars() -> dict[str, Any]:
    bits = sys.int_info.bits_per_digit
    number = -(1234567 + (7654321 << bits) + (42 << 2 * bits))
    size = field("ob_size", ((1, 2, 3), 3), ((1,) * 7, 7))
    # Either a signed count of digits, or the count above three bits of sign and flags.
    tagged = only(
        "int size",
        (tag for tag, v in [(False, -3), (True, 3 << 3 | 2)] if size in offsets(id(number), v, 32)),
    )
    return {
        "type": only("ob_type", offsets(id(number), id(int), object.__basicsize__)),
        "size": size,
        "int_tagged": tagged,
        "int_bits": bits,
        "int_digits": inline("int digits", number, struct.pack("3I", 1234567, 7654321, 42)),
        "float_value": inline("float", 1.625, struct.pack("d", 1.625)),
        "complex_value": inline("complex", 1.5 + 2.5j, struct.pack("2d", 1.5, 2.5)),
        "bytes_data": inline("bytes", b"some bytes", b"some bytes"),
    }


def probe_strings() -> dict[str, Any]:
    class Derived(str):
        pass

    # Each has its character width, and whether it is compact and ASCII.
    samples = [("name", 1, 1, 1), (Derived("derived"), 1, 0, 1), (Derived("\u20acuro"), 2, 0, 0)]
    for count in range(3, 9):
        samples += [("a b" * count, 1, 1, 1), ("\xe9" * count, 1, 1, 0)]
        samples += [("\u20ac" * count, 2, 1, 0), ("\U0001f525" * count, 4, 1, 0)]
    headers = [int.from_bytes(peek(id(sample[0]), 40), "little") for sample in samples]

    def bit_field(what: str, column: int, mask: int, bits: range) -> int:
        pairs = list(zip(headers, samples, strict=True))
        fits = (n for n in bits if all(h >> n & mask == s[column] for h, s in pairs))
        return int(only(what, fits))

    kind = bit_field("str kind", 1, 7, range(128, 320))
    flags = range(kind + 3, kind + 6)  # Further on lies padding, which may hold anything.
    return {
        "str_length": field("str length", ("a b" * 5, 15), ("\u20ac" * 9, 9)),
        "str_kind_bit": kind,
        "str_compact_bit": bit_field("str compact flag", 2, 1, flags),
        "str_ascii_bit": bit_field("str ASCII flag", 3, 1, flags),
        "str_ascii_data": inline("ASCII text", "plain text", b"plain text"),
        "str_compact_data": inline("Latin-1 text", "caf\xe9 noir", b"caf\xe9 noir"),
        "str_data_pointer": only(
            "str subclass text",
            (
                n
                for n in range(16, str.__basicsize__, 8)
                if starts("\u20acuro".encode("utf-16-le"))(word(id(samples[2][0]) + n))
            ),
        ),
    }


def probe_containers() -> dict[str, Any]:
    a, b, c = object(), object(), object()
    numbers = set(range(1000, 1040))
    numbers.discard(1000)
    table = pointer(
        "set table", numbers, lambda p: offsets(p, 1007, 16 * 128) == [1007 % 128 * 16 + 8]
    )
    ordered = collections.OrderedDict.fromkeys([a, b, c])
    ordered.move_to_end(a)
    first = pointer("OrderedDict order", ordered, starts(ids(b)))
    node = word(id(ordered) + first)
    return {
        "tuple_items": inline("tuple items", (a, b, c), ids(a, b, c)),
        "list_items": pointer("list items", [a, b, c], starts(ids(a, b, c))),
        "set_used": field("set size", (numbers, 39)),
        "set_mask": field("set mask", (numbers, 127)),
        "set_table": table,
        "odict_first": first,
        "odict_next": only(
            "OrderedDict link", (n for n in range(8, 32, 8) if word(word(node + n)) == id(c))
        ),
    }


def probe_dicts() -> dict[str, Any]:
    # Both have 64 slots with a byte of index each, and 37 entries of which 3 are deleted.
    general: dict[Any, object] = {1000 + n: object() for n in range(37)}
    named: dict[Any, object] = {f"key{n}": object() for n in range(37)}
    for sample in general, named:
        for key in list(sample)[-3:]:
            del sample[key]
    first = ids(*next(iter(general.items())))
    keys = pointer("dict keys", general, lambda p: matches(peek(p, 128), first))
    general_keys, named_keys = word(id(general) + keys), word(id(named) + keys)
    entries = only("dict entries", matches(peek(general_keys, 128), first)) - 8  # After a hash.
    header = entries - 64
    hashless = starts(ids(*next(iter(named.items()))))(named_keys + entries)
    large = {n: n for n in range(100)}  # 256 slots, with two bytes of index each.
    large_keys = word(id(large) + keys)
    size = set(offsets(general_keys, 64, header)) & set(offsets(large_keys, 256, header))
    log2 = set(offsets(general_keys, 6, header, "B")) & set(offsets(large_keys, 8, header, "B"))
    kinds = (
        n for n in range(8, 12) if peek(general_keys + n, 1) + peek(named_keys + n, 1) == b"\0\1"
    )
    return {
        "dict_used": field("dict size", (general, 34), (named, 34)),
        "dict_keys": keys,
        "keys_size": only("dict slots", size or log2),
        "keys_size_is_log2": not size,
        "keys_kind": only("dict kind", kinds) if hashless else None,
        "keys_count": only("dict entry count", offsets(general_keys, 37, header)),
        "keys_indices": header,
    }


def probe_instances(dict_keys: int) -> dict[str, Any]:
    """Where attributes live, both before and after something asks for `__dict__`."""

    class Sample:
        x: object
        y: object
        z: object

    x, y, z = object(), object(), object()
    first, second = Sample(), Sample()
    first.x, first.y, first.z = x, y, z
    managed = Sample.__dictoffset__ < 0

    def holds_values(address: int) -> list[int]:
        return matches(peek(address, 32), ids(x, y, z))

    values_pointer = values_tag = None
    values_inline = managed and bool(holds_values(id(first) + Sample.__basicsize__))
    if managed and not values_inline:
        places = ((n, tag) for n in range(-32, 0, 8) for tag in (0, 1))
        values_pointer, values_tag = only(
            "instance values",
            ((n, tag) for n, tag in places if holds_values(word(id(first) + n) + tag)),
        )
    mapping = vars(first)
    dict_values = pointer("split dict values", mapping, holds_values)
    items = holds_values(word(id(mapping) + dict_values))[0]
    shared_keys = word(id(mapping) + dict_keys)
    cached_keys = field("shared keys", (Sample, shared_keys))

    second.z, second.x, second.y = z, x, y
    values = word(id(vars(second)) + dict_values)
    if not values:  # Another order is enough to end the sharing.
        order = "keys"
    elif peek(values - 5, 4) == bytes([1, 0, 2, 3]):
        order = "before"
    elif peek(values + items + 8 * peek(values, 1)[0], 3) == bytes([2, 0, 1]):
        order = "after"
    else:
        raise NotFound("attribute order")
    return {
        "managed_dict": only("instance dict", offsets(id(first) - 32, id(mapping), 32)) - 32
        if managed
        else None,
        "values_pointer": values_pointer,
        "values_tag": values_tag,
        "values_inline": values_inline,
        "values_items": items,
        "values_order": order,
        "dict_values": dict_values,
        "type_shared_keys": cached_keys,
    }


def probe_types() -> dict[str, Any]:
    class Slotted:
        __slots__ = ("first", "second", "third")
        marker = object()

    class Variable(tuple):  # type: ignore[type-arg]
        pass

    class Hooked:
        def __getattr__(self, name: str) -> None: ...

    # Built-in types are shorter than `type.__basicsize__` says, so search subclasses of them.
    descriptor = type("Descriptor", (property,), {})
    with_dicts = [type("Sub", (base,), {}) for base in (types.ModuleType, collections.OrderedDict)]

    def number(name: str, *classes: type) -> int:
        return field(name, *((cls, getattr(cls, name)) for cls in classes))

    def slot(what: str, slot_id: int, *classes: type) -> int:
        return field(what, *((cls, call("PyType_GetSlot", id(cls), slot_id)) for cls in classes))

    proxy = vars(Slotted)
    type_dict = field("tp_dict", (Slotted, word(id(proxy) + object.__basicsize__)))
    # Some interpreters keep the dicts of their own types elsewhere; the names are enough.
    builtin_names, pending = {}, [object]
    type_name = pointer("tp_name", Slotted, starts(b"Slotted\0"))
    while pending:
        cls = pending.pop()
        if not word(id(cls) + type_dict):
            name = peek(word(id(cls) + type_name), 128).partition(b"\0")[0].decode()
            builtin_names[name] = " ".join(vars(cls))
            pending += type.__subclasses__(cls)

    pair = collections.namedtuple("pair", "a b c d e f")
    member, function, cell = proxy["third"], lambda: None, types.CellType(proxy)
    return {
        "type_name": type_name,
        "type_qualname": field("ht_qualname", (Slotted, id(Slotted.__qualname__))),
        "type_flags": number("__flags__", Slotted, Variable),
        "type_basicsize": number("__basicsize__", Slotted, Variable),
        "type_itemsize": number("__itemsize__", Slotted, Variable, int),
        "type_dictoffset": number("__dictoffset__", *with_dicts),
        "type_mro": field("tp_mro", (Slotted, id(Slotted.__mro__))),
        "type_dict": type_dict,
        "type_getattro": slot("tp_getattro", _SLOT_GETATTRO, Slotted, Hooked),
        "type_descr_get": slot("tp_descr_get", _SLOT_DESCR_GET, descriptor),
        "type_descr_set": slot("tp_descr_set", _SLOT_DESCR_SET, descriptor),
        "builtin_names": builtin_names,
        "member_definition": pointer("slot", member, lambda p: starts(b"third\0")(word(p))),
        "getter_index": field("namedtuple field", (pair.f, 5), (pair.d, 3)),
        "cell_value": field("cell", (cell, id(proxy))),
        "function_qualname": field("function name", (function, id(function.__qualname__))),
        "method_function": field("method", (types.MethodType(function, cell), id(function))),
        "builtin_definition": pointer("builtin", len, lambda p: starts(b"len\0")(word(p))),
    }


def probe_code(tuple_items: int, bytes_data: int) -> dict[str, Any]:
    free = object()

    def sample(argument: object) -> Iterator[object]:
        one, two, three = object(), object(), object()
        local = yield lambda: (one, two, three, free)
        yield local

    code = sample.__code__.replace(co_firstlineno=54321, co_filename="a file")
    plain = probe_scalars.__code__

    def member(name: str) -> int:
        return field(name, (code, id(getattr(code, name))))

    layout: dict[str, Any] = {
        "code_file": member("co_filename"),
        "code_name": member("co_qualname" if hasattr(code, "co_qualname") else "co_name"),
        "code_first_line": field("co_firstlineno", (code, 54321), code="i"),
        "code_flags": field("co_flags", (code, code.co_flags), (plain, plain.co_flags), code="i"),
        "code_lines": member("co_linetable"),
        "code_has_columns": hasattr(code, "co_positions"),
    }
    if "RESUME" not in opcode.opmap:
        names = [member(name) for name in ("co_varnames", "co_cellvars", "co_freevars")]
        absent = dict.fromkeys(["code_kinds", "code_start", "code_first_traceable"])
        return layout | absent | {"code_names": names}

    def resume(code: types.CodeType) -> tuple[object, int]:
        return code, code.co_code[::2].index(opcode.opmap["RESUME"])

    def are_kinds(address: int) -> bool:
        return [kind & 0xC0 for kind in peek(address + bytes_data, 6)] == [0, 0, 64, 64, 64, 128]

    all_names = ids(*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return layout | {
        "code_names": [pointer("local names", code, lambda p: starts(all_names)(p + tuple_items))],
        "code_kinds": pointer("local kinds", code, are_kinds),
        "code_start": types.CodeType.__basicsize__,
        "code_first_traceable": field(
            "first traceable instruction", resume(code), resume(plain), code="i"
        ),
    }


class Snapshot:
    """The memory of the calling frame, taken while it runs."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        self.code, self.lasti = frame.f_code, frame.f_lasti
        # A frame object either is the frame, or points to a frame that points back.
        inner = [word(id(frame) + n) for n in (16, 24, 32)]
        inner = [p for p in inner if offsets(p, id(frame), 64)]
        inner = [p for p in inner if references(peek(p, 64), id(self.code))]
        self.address = only("frame", inner) if inner else id(frame)
        self.data = peek(self.address, 512)


def references(data: bytes, address: int) -> list[int]:
    words = struct.unpack(f"{len(data) // 8}Q", data)
    return [8 * n for n, value in enumerate(words) if value & _UNTAGGED == address]


def probe_frames(code_start: int | None) -> dict[str, Any]:
    def direct(marker: object) -> Snapshot:
        return Snapshot()

    def generator(marker: object) -> Iterator[Snapshot]:
        yield Snapshot()

    def through_c(marker: object) -> tuple[Snapshot, bytes]:
        own = Snapshot()
        return own, peek(word(own.address + previous), 160)

    marker = object()
    caller, callee = Snapshot(), direct(marker)
    slots = references(callee.data, id(marker))[0]  # Later copies are on the value stack.
    header = callee.data[:slots]

    def reference(what: str, address: int, data: bytes = header) -> int:
        return int(only(what, references(data, address)))

    previous = reference("previous frame", caller.address)
    scope: dict[str, Any] = {}
    exec("taken = Snapshot()", globals(), scope)
    layout = {
        "frame_previous": previous,
        "frame_code": reference("frame code", id(callee.code)),
        "frame_globals": reference("frame globals", id(globals())),
        "frame_builtins": reference("frame builtins", id(sys._getframe().f_builtins)),
        "frame_locals": reference("frame locals", id(scope), scope["taken"].data[:slots]),
        "frame_slots": slots,
    }

    def position(taken: Snapshot) -> set[int]:
        if code_start is None:
            return set(matches(taken.data[:slots], struct.pack("i", taken.lasti // 2), 4))
        instruction = id(taken.code) + code_start + taken.lasti
        return set(matches(taken.data[:slots], struct.pack("Q", instruction)))

    layout["frame_position"] = only("frame position", position(caller) & position(callee))
    if code_start is None:
        return layout | {"frame_owner": None, "has_shims": False}

    entered, below = next(map(through_c, [marker]))
    has_shims = previous not in references(entered.data, caller.address)
    on_thread = [caller, callee, entered, scope["taken"]]
    on_generator = [next(generator(marker)) for _ in range(4)]
    owners = (
        n
        for n in range(layout["frame_position"] + 8, slots)
        if all(taken.data[n] == 0 for taken in on_thread)
        and all(taken.data[n] == 1 for taken in on_generator)
        and (below[n] >= 3 or not has_shims)
    )
    return layout | {"frame_owner": only("frame owner", owners), "has_shims": has_shims}


def probe_current_frame(state: int, has_shims: bool) -> dict[str, Any]:
    """How a thread state leads to its newest frame, and to the C stack."""

    def observe(nest: bool) -> list[tuple[int, bytes, dict[int, bytes]]]:
        # No Python call may come between this frame and these reads.
        data = os.pread(MEMORY, 128, state)
        targets = {}
        for n in range(0, len(data), 8):
            try:
                targets[n] = os.pread(MEMORY, 24, struct.unpack_from("Q", data, n)[0])
            except (OSError, OverflowError):
                continue
        inner = next(map(observe, [False])) if nest else []
        return [(Snapshot().address, data, targets), *inner]

    (_, outer, _), (frame, data, targets) = observe(True)
    direct = references(data, frame)
    layout: dict[str, Any] = dict.fromkeys(["thread_cframe", "cframe_previous", "cframe_frame"])
    layout["thread_frame"] = only("current frame", direct) if direct else None
    if direct and has_shims:
        return layout
    # The record of the inner evaluation links to that of the outer one.
    cframe, link = only(
        "C frame",
        (
            (n, link)
            for n, target in targets.items()
            if n not in direct and outer[n : n + 8] != data[n : n + 8]
            for link in matches(target, outer[n : n + 8])
        ),
    )
    current = None if direct else only("current frame", references(targets[cframe], frame))
    return layout | {"thread_cframe": cframe, "cframe_previous": link, "cframe_frame": current}


def probe_threads(has_shims: bool) -> dict[str, Any]:
    state, main = call("PyThreadState_Get"), call("PyInterpreterState_Get")
    runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
    layout = probe_current_frame(state, has_shims)
    # New states go to the heads of their lists, which tells a head from other pointers.
    new_state, new_interpreter = call("PyThreadState_New", main), call("PyInterpreterState_New")
    return layout | {
        "runtime_interpreters": only("interpreters", offsets(runtime, new_interpreter, 2048)),
        "interpreter_next": only("next interpreter", offsets(new_interpreter, main, 8192)),
        "interpreter_threads": only("thread list", offsets(main, new_state, 8192)),
        "thread_next": only("next thread", offsets(new_state, state, 32)),
        "thread_ident": only("thread id", offsets(state, _thread.get_ident(), 224)),
    }


def probe() -> dict[str, Any]:
    if sys.implementation.name != "cpython" or sys.hexversion < 0x030A0000:
        raise NotFound("only CPython 3.10 and later is supported")
    if object.__basicsize__ != 16:
        raise NotFound("free-threaded, reference-tracing and 32-bit builds are not supported")
    layout = probe_scalars() | probe_strings() | probe_containers() | probe_dicts() | probe_types()
    layout |= probe_instances(layout["dict_keys"])
    layout |= probe_code(layout["tuple_items"], layout["bytes_data"])
    layout |= probe_frames(layout["code_start"])
    return layout | probe_threads(layout["has_shims"])


def main() -> None:
    status = 0
    try:
        print(json.dumps(probe()), flush=True)
    except (NotFound, AttributeError, LookupError, ValueError) as error:
        version = sys.version.split()[0]
        message = f"cannot work out how Python {version} lays out its objects: {error}"
        print(message, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # The spare interpreter state was never started, and cannot be finalised.


if __name__ == "__main__":
    main()
