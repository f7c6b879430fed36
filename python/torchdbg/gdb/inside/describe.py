"""C++ values in the form that session/descriptions.py reads. Tensors go by address."""

import itertools
import json
import struct
from typing import Any

import gdb

from torchdbg.gdb.inside import containers

Description = dict[str, Any]

_MOST_ITEMS = 100
_DEEPEST = 3
_LONGEST_TEXT = 2000
# No real container is this long: it is what uninitialised memory looks like.
_ABSURD_LENGTH = 1 << 36
_SYMBOLIC = {"unavailable": "symbolic"}
_MOST_KEPT = 100_000

# The latest values that have members, for `members`.
_kept: dict[int, gdb.Value] = {}
_keys = itertools.count(1)


def unmade_text(name: str, expression: str) -> str:
    return "not initialised yet" if name == expression.strip() else f"{name} is not initialised yet"


def variable(symbol: gdb.Symbol, frame: gdb.Frame, is_made: bool) -> Description:
    if not is_made:
        return {"unavailable": unmade_text(symbol.name, symbol.name)}
    try:
        return describe(symbol.value(frame), 1)
    except gdb.error as error:
        return {"unavailable": str(error)}


def describe(value: gdb.Value, depth: int = 0) -> Description:
    try:
        value = containers.plain(value)
        if value.type.sizeof < 4096 and value.is_optimized_out:
            return {"unavailable": "optimised out"}
        try:
            known = _known_class(value, depth)
        except gdb.MemoryError:
            raise
        except (gdb.error, RuntimeError):
            known = None  # A release whose members have other names.
        return known or _anything(value, depth)
    except gdb.MemoryError:
        return {"unavailable": "unreadable (uninitialised or freed?)"}


def _known_class(value: gdb.Value, depth: int) -> Description | None:
    if containers.is_tensor(value.type):
        return {"tensor": containers.tensor_impl(value)}
    if containers.is_sequence(value.type):
        first, length = containers.span(value)
        if not 0 <= length < _ABSURD_LENGTH:
            return {"unavailable": "not a valid list (uninitialised or freed?)"}
        shown = min(length, _MOST_ITEMS if depth < _DEEPEST else 0)
        items = [describe((first + index).dereference(), depth + 1) for index in range(shown)]
        return {"items": items, "total": length, "brackets": "[]", **_inside(value, length)}
    if "at::TensorIteratorBase" in containers.lineage(value.type):
        return _iterator(value, depth)
    match containers.class_name(value.type):
        case "c10::IValue":
            return _boxed(value, depth)
        case "at::OptionalTensorRef":
            return describe(value["ref_"], depth)
        case "std::optional":
            inside = containers.contained(value)
            return {"text": "nullopt"} if inside is None else describe(inside, depth)
        case "c10::OptionalArrayRef":
            return describe(value["wrapped_opt_array_ref"], depth)
        case "c10::MaybeOwned":
            return describe(value["borrow_" if value["isBorrowed_"] else "own_"], depth)
        case "std::tuple":
            return _tuple(list(containers.tuple_items(value)), depth)
        case "std::pair":
            return _tuple([value["first"], value["second"]], depth)
        case "c10::Scalar":
            return _scalar(value)
        case "c10::SymInt":
            number = int(value["data_"])
            # The most negative values hold a pointer to an expression instead.
            return _SYMBOLIC if number < -(1 << 62) else {"text": str(number)}
        case "std::basic_string":
            text = value["_M_dataplus"]["_M_p"]
            return {"text": text.format_string(address=False)}
        case "std::basic_string_view":
            return _string(value["_M_str"], int(value["_M_len"]))
    return None


def _iterator(value: gdb.Value, depth: int) -> Description:
    """What a kernel works on. Its other members can still be asked for by name."""
    first, length = containers.span(value["operands_"])
    outputs = int(value["num_outputs_"])
    fields = [
        (
            f"output({index})" if index < outputs else f"input({index - outputs})",
            describe((first + index).dereference()["tensor_base_"], depth + 1),
        )
        for index in range(min(length, _MOST_ITEMS))
    ]
    fields += [(name, describe(value[name], depth + 1)) for name in ("shape_", "common_dtype_")]
    return {"label": "TensorIterator", "fields": fields, "total": len(fields)}


def _boxed(value: gdb.Value, depth: int) -> Description:
    tag, payload = str(value["tag"]).rpartition(":")[2], value["payload"]
    if tag == "Tensor":
        return describe(payload["as_tensor"], depth)
    if tag in ("Int", "Double", "Bool"):
        return describe(payload["u"][f"as_{tag.lower()}"], depth)
    return {"text": "None" if tag == "None" else f"<an IValue of kind {tag}>"}


def _tuple(values: list[gdb.Value], depth: int) -> Description:
    items = [describe(each, depth + 1) for each in values]
    return {"items": items, "total": len(items), "brackets": "()"}


def _string(start: gdb.Value, length: int) -> Description:
    text = start.string(errors="backslashreplace", length=min(length, _LONGEST_TEXT))
    return {"text": json.dumps(text, ensure_ascii=False) + "..." * (length > _LONGEST_TEXT)}


def _scalar(value: gdb.Value) -> Description:
    held = value["v"]
    match str(value["tag"]).rpartition("_")[2]:
        case "d":
            return {"text": repr(float(held["d"]))}
        case "i" | "u" as member:
            return {"text": str(int(held[member]))}
        case "b":
            return {"text": "true" if int(held["i"]) else "false"}
        case "z":
            return {"text": repr(complex(float(held["z"]["real_"]), float(held["z"]["imag_"])))}
        case "sd" | "si" | "sb":
            return _SYMBOLIC
    return {"unavailable": "not a valid Scalar (uninitialised?)"}


def _anything(value: gdb.Value, depth: int) -> Description:
    kind = value.type.strip_typedefs()
    name = containers.class_name(kind)
    if name in ("c10::Half", "c10::BFloat16"):
        bits = int(value["x"])
        raw = (
            ("<e", struct.pack("<H", bits))
            if name == "c10::Half"
            else ("<f", struct.pack("<I", bits << 16))
        )
        return {"text": repr(struct.unpack(*raw)[0])}
    if kind.code == gdb.TYPE_CODE_FLT and kind.sizeof == 8:
        return {"text": repr(float(value))}
    if kind.code != gdb.TYPE_CODE_STRUCT:
        return {"text": value.format_string()[:_LONGEST_TEXT], **_inside(value, _reach(value))}
    if not (kind.sizeof or kind.fields()):
        return {"unavailable": "its class is only declared in this file"}
    fields = _fields(value)
    shown = fields[: _MOST_ITEMS if depth < _DEEPEST else 0]
    return {
        "label": (name or "struct").replace("(anonymous namespace)::", ""),
        "fields": [(label, describe(each, depth + 1)) for label, each in shown],
        "total": len(fields),
        **_inside(value, None if fields else 0),
    }


def _reach(value: gdb.Value) -> int | None:
    """How many items an array has; None for a pointer that can be followed, and else 0."""
    kind = value.type.strip_typedefs()
    if kind.code == gdb.TYPE_CODE_ARRAY:
        return max(kind.range()[1] + 1, 0)
    if kind.code == gdb.TYPE_CODE_PTR and int(value):
        opaque = (gdb.TYPE_CODE_VOID, gdb.TYPE_CODE_FUNC)
        return 0 if kind.target().strip_typedefs().code in opaque else None
    return 0


def _inside(value: gdb.Value, length: int | None) -> Description:
    if length == 0:
        return {}
    key = next(_keys)
    _kept[key] = value
    _kept.pop(key - _MOST_KEPT, None)
    return {"inside": [key, False, length]}


def members(key: int, start: int, stop: int) -> list[tuple[str, Description, str | None]]:
    """Each with its name, and with what gives it when written after its owner."""
    if key not in _kept:
        raise gdb.GdbError("that value is no longer kept; evaluate it again")
    value, arrow = _kept[key], "."
    if value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR:
        value, arrow = value.dereference(), "->"
        if "label" not in describe(value, _DEEPEST):
            return [("*", describe(value, 1), "[0]")] if start == 0 < stop else []
    if value.type.strip_typedefs().code == gdb.TYPE_CODE_ARRAY:
        first, length = value, _reach(value) or 0
    elif containers.is_sequence(value.type):
        first, length = containers.span(value)
    else:
        return [
            (name, describe(each, _DEEPEST - 1), arrow + name if name.isidentifier() else None)
            for name, each in _fields(value)[start:stop]
        ]
    return [
        (f"[{i}]", describe(first[i], _DEEPEST - 1), f"[{i}]") for i in range(length)[start:stop]
    ]


def _fields(value: gdb.Value) -> list[tuple[str, gdb.Value]]:
    """A class's own and inherited data members."""
    found = []
    for field in value.type.strip_typedefs().fields():
        if field.is_base_class:
            found += _fields(value[field])
        elif hasattr(field, "bitpos") and not field.artificial:
            found.append((field.name or "(unnamed)", value[field]))
    return found
