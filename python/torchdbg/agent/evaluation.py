"""Running the user's expressions in a stopped frame, and describing what they give."""

import builtins
import itertools
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from . import members, runtime
from .plumbing import EVALUATION_FILE

_MOST_ITEMS = 100
_DEEPEST = 3
_LONGEST_TEXT = 20_000
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()"}


def compile_text(text: str, mode: str) -> CodeType:
    return compile(text.strip(), EVALUATION_FILE, mode, dont_inherit=True)


def scope(frame: FrameType | None) -> dict[str, Any]:
    """One namespace for the frame, so that a comprehension or lambda sees its locals too."""
    if frame is None:
        return vars(sys.modules["__main__"])
    if frame.f_locals is frame.f_globals:
        return frame.f_globals
    return {**frame.f_globals, **frame.f_locals}


def execute(code: CodeType, frame: FrameType | None) -> None:
    """Run a statement. What it assigns stays assigned."""
    before = scope(frame)
    if frame is None or before is frame.f_globals:
        exec(code, before)
        return
    after = dict(before)
    exec(code, after)
    local_names = frame.f_locals
    for name, value in after.items():
        if name not in before or before[name] is not value:
            is_global = name in frame.f_globals and name not in _own_names(frame.f_code)
            (frame.f_globals if is_global else local_names)[name] = value
    for name in before.keys() - after.keys():
        if name not in frame.f_globals or name in _own_names(frame.f_code):
            raise NotImplementedError(f"a local cannot be deleted from here; assign None to {name}")
        del frame.f_globals[name]
    runtime.store_locals(frame, local_names)


def _own_names(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames + code.co_cellvars + code.co_freevars


def local_variables(frame: FrameType | None) -> dict[str, Any]:
    if frame is not None and frame.f_locals is not frame.f_globals:
        return dict(frame.f_locals)
    return global_variables(frame)


def global_variables(frame: FrameType | None) -> dict[str, Any]:
    return {
        name: value
        for name, value in (frame.f_globals if frame else scope(None)).items()
        if not name.startswith("__") and not isinstance(value, members.DEFINITIONS)
    }


def completions(frame: FrameType | None, path: list[str]) -> list[str]:
    """The names in scope, or the attributes at the end of a dotted path."""
    names = {**vars(builtins), **scope(frame)}
    if not path:
        return list(names)
    value = names[path[0]]
    for attribute in path[1:]:
        value = getattr(value, attribute)
    return dir(value)


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Describer:
    """Gives the form that session/descriptions.py reads."""

    def __init__(self) -> None:
        # The debugger reads tensors from our memory and asks for members, so these must live on.
        self.kept: dict[int, object] = {}

    def describe(self, value: Any, depth: int = 0) -> dict[str, Any]:
        if self._is_in_our_memory(value):
            self.kept[id(value)] = value
            return {"object": id(value)}
        description = self._outside(value, depth)
        if (length := members.extent(value)) != 0:
            self.kept[id(value)] = value
            description["inside"] = [id(value), True, length]
        return description

    def members(self, key: int, start: int, stop: int) -> list[tuple[str, Any, str | None]]:
        if key not in self.kept:
            raise LookupError("that value is no longer kept; evaluate it again")
        return [
            (
                _text(name[0]) if isinstance(name, tuple) else str(name),
                self.describe(each, 1),
                suffix,
            )
            for name, each, suffix in members.members(self.kept[key], start, stop)
        ]

    def attempt(self, text: str, frame: FrameType) -> dict[str, Any]:
        try:
            return self.describe(eval(compile_text(text, "eval"), scope(frame)))
        except Exception as error:  # noqa: BLE001 - the user's expression
            return {"unavailable": error_text(error)}

    def _outside(self, value: Any, depth: int) -> dict[str, Any]:
        kind = type(value)
        if depth < _DEEPEST and self._holds_tensors(value, depth):
            if isinstance(value, dict):
                pairs = ((_text(key), item) for key, item in value.items())
                return self._record("", pairs, len(value), depth)
            if hasattr(kind, "_fields"):
                fields = zip(kind._fields, value, strict=False)
                return self._record(kind.__name__, fields, len(value), depth)
            items = [self.describe(item, depth + 1) for item in value[:_MOST_ITEMS]]
            return {"items": items, "total": len(value), "brackets": _BRACKETS.get(kind, "()")}
        return {"text": _text(value)}

    def _record(
        self, label: str, pairs: Iterable[tuple[str, Any]], total: int, depth: int
    ) -> dict[str, Any]:
        shown = itertools.islice(pairs, _MOST_ITEMS)
        fields = [(name, self.describe(item, depth + 1)) for name, item in shown]
        return {"fields": fields, "total": total, "label": label}

    def _holds_tensors(self, value: Any, depth: int) -> bool:
        if depth >= _DEEPEST or not isinstance(value, (list, tuple, dict)):
            return False
        items = itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
        return any(
            self._is_in_our_memory(item) or self._holds_tensors(item, depth + 1) for item in items
        )

    @staticmethod
    def _is_in_our_memory(value: Any) -> bool:
        """Whether it is a plain array. For the rest, their own repr knows more than we do."""
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if type(value) is getattr(numpy, "ndarray", None):
            return bool(
                value.dtype.kind in "biufc" and value.dtype.isnative and value.itemsize <= 16
            )
        if torch is None or getattr(torch, "Tensor", None) not in type(value).__mro__:
            return False
        with torch._C.DisableTorchFunction():
            return bool(
                value.device.type in ("cpu", "meta")
                and value.layout == torch.strided
                and not (value.is_quantized or value.is_nested)
                and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
            )


def _text(value: object) -> str:
    try:
        text = repr(value)
    except Exception as error:  # noqa: BLE001 - any repr may fail in any way
        return f"<{type(value).__name__}, whose repr raised {error_text(error)}>"
    if len(text) > _LONGEST_TEXT:
        return f"{text[:_LONGEST_TEXT]}... ({len(text)} characters in all)"
    return text
