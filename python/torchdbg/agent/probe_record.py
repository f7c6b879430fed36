"""Print, as JSON, where this torch's RecordFunction and IValue keep what the watcher reads.

A standalone script. It registers a callback just as the watcher does, so a torch for which that
goes wrong harms only this process.
"""

from __future__ import annotations

import ctypes
import json
import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from .probe_memory import NotFound, offsets, only, peek, word

_WINDOW = 512
_IVALUE = 16
_OPERATOR = "torchdbg::sample"
_SAMPLES: dict[str, tuple[str, Any]] = {
    "tensor": ("Tensor", torch.ones(2)),
    "none": ("Tensor?", None),
    "real": ("float", 2.5),
    "complex": ("Scalar", 3.25 + 4.75j),
    "integer": ("int", 1234567),
    "bool": ("bool", True),
    "string": ("str", "a text too long to lie inside its string"),
    "list": ("int[]", [7001, 7002, 7003]),
    "device": ("Device", torch.device("cuda", 3)),
}

_Start = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_End = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
# Its symbols include those of the libraries that it needs, whatever their files are called.
_library = ctypes.CDLL(torch._C.__file__, os.RTLD_NOLOAD)


class _Callback(ctypes.Structure):
    """Field for field the same as Callback in csrc/watcher/torch.h."""

    _fields_ = (
        ("start", _Start),
        ("end", _End),
        ("sampling", ctypes.c_double),
        ("scopes", ctypes.c_bool * 10),
        ("needs", ctypes.c_bool * 3),
    )


def call(symbol: str, *arguments: object) -> int:
    function = getattr(_library, symbol)
    function.restype = ctypes.c_uint64
    return int(function(*arguments))


def name_of(record: int) -> int:
    return call("_ZNK2at14RecordFunction4nameEv", ctypes.c_void_p(record))


def text_at(address: int) -> str:
    return peek(address, 128).partition(b"\0")[0].decode(errors="replace")


Look = Callable[[int], dict[str, int]]


def observe(name: str, run: Callable[[], object], at_start: Look, at_end: Look) -> dict[str, int]:
    found: list[dict[str, int] | NotFound] = []

    def look(how: Look, record: int) -> None:
        if text_at(name_of(record)) == name:
            try:
                found.append(how(record))
            except NotFound as error:
                found.append(error)

    def start(context: int, record: int) -> int:
        look(at_start, record)
        ctypes.c_void_p.from_address(context).value = None
        return context

    end = _End(lambda record, _: look(at_end, record))
    callback = _Callback(_Start(start), end, 1.0, (True, True), (True, True, False))
    handle = call("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", callback)
    run()
    call("_ZN2at14removeCallbackEm", ctypes.c_uint64(handle))
    match found:
        case [dict(first), dict(second)]:
            return first | second
    raise NotFound(next((str(each) for each in found if isinstance(each, NotFound)), "callbacks"))


def search(what: str, fits: Callable[[int], bool], size: int = _WINDOW) -> int:
    return int(only(what, filter(fits, range(0, size, 8))))


def read_call(record: int) -> dict[str, int]:
    name, count = name_of(record), len(_SAMPLES)
    # Past the first of each there may be stale copies, in the padding or beyond the object.
    schemas = (at for at in range(0, _WINDOW, 8) if word(word(record + at)) == name)
    at_name = next(schemas, 0)
    schema = word(record + at_name)
    string_size = search("overload", lambda at: text_at(word(schema + at)) == "overload", 40)
    begin, end = word(schema + 2 * string_size), word(schema + 2 * string_size + 8)
    names = [text_at(word(begin + (end - begin) // count * index)) for index in range(count)]
    if names != [f"a_{kind}" for kind in _SAMPLES]:
        raise NotFound("argument names")

    first = _SAMPLES["tensor"][1]._cdata
    at_inputs = search(
        "inputs",
        lambda at: word(record + at + 8) == count and word(word(record + at)) == first,
        320,
    )
    values = {kind: word(record + at_inputs) + _IVALUE * n for n, kind in enumerate(_SAMPLES)}
    tags = {f"tag_{kind}": word(at + 8) & 0xFFFFFFFF for kind, at in values.items()}
    if len(set(tags.values())) != count or word(values["integer"]) != _SAMPLES["integer"][1]:
        raise NotFound("tags")
    items, text, number = (word(values[kind]) for kind in ("list", "string", "complex"))
    return {
        **tags,
        "record_name": at_name,
        "record_inputs": at_inputs,
        "string_size": string_size,
        "list_items": search("items", lambda at: word(word(items + at) + _IVALUE) == 7002, 40),
        "string_text": search("text", lambda at: text_at(word(text + at)).startswith("a text"), 40),
        "complex_value": only("complex", offsets([(number, struct.pack("2d", 3.25, 4.75))], 40)),
    }


def probe_operator() -> dict[str, int]:
    results = torch.ones(3), torch.ones(4)
    arguments = ", ".join(f"{kind} a_{name}" for name, (kind, _) in _SAMPLES.items())
    library = torch.library.Library("torchdbg", "DEF")
    library.define(f"sample.overload({arguments}) -> (Tensor, Tensor)")
    library.impl("sample.overload", lambda *_: results, "CompositeExplicitAutograd")

    def read_results(record: int) -> dict[str, int]:
        def fits(at: int) -> bool:
            begin, end = word(record + at), word(record + at + 8)
            return end - begin == 2 * _IVALUE and word(begin) == results[0]._cdata

        return {"record_outputs": search("outputs", fits, 384)}

    def run() -> object:
        return torch.ops.torchdbg.sample.overload(*(value for _, value in _SAMPLES.values()))

    return observe(_OPERATOR, run, read_call, read_results)


def probe_aliases(at_name: int, string_size: int) -> dict[str, int]:
    """Where a schema says that an argument is written to. Only the NaN check needs that."""
    kinds = ["Tensor(a{}!)", "Tensor(b{})", "Tensor", "Tensor(c{}!)[]"] * 6
    arguments = ", ".join(f"{kind.format(n)} a_{n}" for n, kind in enumerate(kinds))
    library = torch.library.Library("torchdbg", "FRAGMENT")
    library.define(f"aliases({arguments}) -> ()")
    library.impl("aliases", lambda *_: None, "CompositeExplicitAutograd")

    def read(record: int) -> dict[str, int]:
        schema = word(record + at_name)
        begin, end = word(schema + 2 * string_size), word(schema + 2 * string_size + 8)
        size = (end - begin) // len(kinds)
        samples = list(zip(range(begin, end, size), kinds, strict=True))
        found = (
            {"argument_alias": at, "alias_is_write": flag}
            for at in range(0, size, 8)
            if all(bool(word(start + at)) == ("(" in kind) for start, kind in samples)
            for flag in offsets(
                [
                    (word(start + at), bytes(["!" in kind]))
                    for start, kind in samples
                    if "(" in kind
                ],
                160,
            )
        )
        return dict(only("aliases", found))

    values = [[torch.ones(1)] if "[]" in kind else torch.ones(1) for kind in kinds]
    try:
        return observe(
            "torchdbg::aliases", lambda: torch.ops.torchdbg.aliases(*values), read, lambda _: {}
        )
    except NotFound:
        return {"argument_alias": -1, "alias_is_write": -1}


def probe_node(after: int) -> dict[str, int]:
    """The node is made on a late thread and after many others, so that its numbers stand out."""
    made: list[Any] = []

    def forward(count: int) -> None:
        thread = call("_ZN2at14RecordFunction15currentThreadIdEv")
        for _ in range(count):
            sequence = call("_ZN2at15sequence_number4peekEv")
            made[:] = [torch.ones((), requires_grad=True).exp(), thread, sequence]

    for count in (*[0] * 40, 300):
        worker = threading.Thread(target=forward, args=[count])
        worker.start()
        worker.join()
    result, thread, sequence = made

    def read(record: int) -> dict[str, int]:
        def first(what: str, number: int) -> int:
            found = offsets([(record + after, struct.pack("q", number))], 256)
            return after + int(only(what, found[:1]))

        return {
            "record_sequence": first("sequence number", sequence),
            "record_forward_thread": first("forward thread", thread),
        }

    return observe("ExpBackward0", result.backward, read, lambda _: {})


def main() -> None:
    try:
        layout = probe_operator()
        layout |= probe_aliases(layout["record_name"], layout["string_size"])
        layout |= probe_node(layout["record_name"] + layout["string_size"] + 8)
    except (NotFound, AttributeError, RuntimeError) as error:
        sys.exit(f"cannot work out how torch {torch.__version__} reports its operators: {error}")
    print(json.dumps(layout))


if __name__ == "__main__":
    main()
