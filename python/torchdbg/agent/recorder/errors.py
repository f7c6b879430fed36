"""Exceptions that nothing in this process has caught, with their C++ stack and their tensors."""

import contextlib
import functools
import importlib.machinery
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from ..exceptions import PASSED, scripts_own
from ..texts import FAULTS, message_of
from .core import Recorder
from .loaders import sample_of
from .places import Place, place_of, stack_from
from .throws import throw_of

_LONGEST_MESSAGE = 20_000
_MOST_FRAMES, _MOST_TENSORS, _MOST_CAUSES = 300, 60, 4
# A script can skip any number of bad samples, and only the last few can be what ended it.
_MOST_PASSED = 1000
# A larger one would be scanned by OpenMP, which hangs in some forked children.
_MOST_SCANNED = 32_767


def start(recorder: Recorder) -> None:
    passed = 0

    def on_error(error: BaseException, fate: str) -> None:
        nonlocal passed
        passed += fate == PASSED
        if fate != PASSED or passed <= _MOST_PASSED:
            with contextlib.suppress(*FAULTS):
                recorder.log("error", fate=fate, **_facts(error, recorder))

    def on_exit(error: SystemExit) -> None:
        if error.code:
            doing, index = sample_of(error)
            recorder.log("exit", stack=_traceback(error), doing=doing, index=index)

    recorder.uncaught.listen(on_error)
    recorder.uncaught.on_exit.append(on_exit)
    recorder.imports.after_import("multiprocessing.spawn", functools.partial(_guard, recorder))
    _follow_libraries(recorder)


def _follow_libraries(recorder: Recorder) -> None:
    def on_openmp() -> None:
        recorder.openmp_start = stack_from(sys._getframe())

    take_slots = functools.partial(recorder.runtime.take_slots, on_openmp)
    loader: Any = importlib.machinery.ExtensionFileLoader
    original = loader.exec_module

    @functools.wraps(original)
    def exec_module(self: object, module: ModuleType) -> None:
        original(self, module)
        take_slots()

    loader.exec_module = exec_module


def _guard(recorder: Recorder, spawn: ModuleType) -> None:
    """This raises when a child starts a process as it imports the script."""
    original = spawn._check_not_importing_main

    def _check_not_importing_main() -> None:
        try:
            original()
        except RuntimeError:
            recorder.log("unguarded", stack=stack_from(sys._getframe()))
            raise

    vars(spawn)["_check_not_importing_main"] = _check_not_importing_main


def _facts(error: BaseException, recorder: Recorder) -> dict[str, object]:
    chain = [error]
    while len(chain) <= _MOST_CAUSES and (cause := _cause_of(chain[-1])) and cause not in chain:
        chain.append(cause)
    doing, index = next(filter(any, map(sample_of, chain)), ("", None))
    frames = [each.tb_frame for each in scripts_own(error.__traceback__)][::-1]
    tensors = (
        (depth, name, _described(value))
        for depth, frame in enumerate(frames[:_MOST_FRAMES])
        for name, value in _tensors_in(frame)
    )
    return {
        **_one(error, recorder),
        "causes": [_one(each, recorder) for each in chain[1:]],
        "doing": doing,
        "index": index,
        "tensors": [each for each, _ in zip(tensors, range(_MOST_TENSORS), strict=False)],
    }


def _cause_of(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _traceback(error: BaseException) -> list[Place]:
    passed = reversed(scripts_own(error.__traceback__))
    return [place_of(each.tb_frame, each.tb_lineno) for each in passed]


def _one(error: BaseException, recorder: Recorder) -> dict[str, object]:
    message = message_of(error)
    stack = _traceback(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        stack.insert(0, (error.filename, error.lineno, "<module>"))
    if len(message) > _LONGEST_MESSAGE:  # A worker's traceback ends with what matters.
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    return {
        "type": type(error).__qualname__,
        "message": message,
        "stack": stack[:_MOST_FRAMES],
        "depth": len(stack),
        "throw": throw_of(message, recorder.runtime),
    }


def _tensors_in(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """Its variables that are tensors, lists of them, or a module with parameters."""
    torch = sys.modules.get("torch")
    tensor = getattr(torch, "Tensor", None)
    if tensor is None or frame.f_code.co_name in ("_call_impl", "_wrapped_call_impl"):
        return
    for name, value in list(frame.f_locals.items()):
        kind = type(value)
        if issubclass(kind, tensor):
            yield name, value
            continue
        if kind in (list, tuple):
            inside = [(f"{name}[{at}]", each) for at, each in enumerate(value[:8])]
        elif kind is dict and not name.startswith("__"):
            inside = [(f"{name}[{k!r}]", value[k]) for k in list(value)[:8] if type(k) is str]
        elif name == "self":
            own = getattr(value, "__dict__", {})
            inside = [(f"self.{k}", v) for k, v in (own | own.get("_parameters", {})).items()]
        else:
            continue
        yield from (each for each in inside if issubclass(type(each[1]), tensor))


def _described(tensor: Any) -> str:
    text = "a tensor"
    with contextlib.suppress(*FAULTS):
        text = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)} {tensor.device}"
        is_plain = type(tensor).__name__ in ("Tensor", "Parameter") and not tensor.is_sparse
        if is_plain and tensor.is_cpu and 0 < tensor.numel() <= _MOST_SCANNED:
            low, high = (each.item() for each in tensor.detach().aminmax())
            form = ".4g" if isinstance(low, float) else "d"
            text += f"  min {low:{form}} max {high:{form}}"
    return text
