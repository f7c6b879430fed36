"""Exceptions that nothing in this process has caught, with their C++ stack and their tensors."""

import contextlib
import functools
import importlib.machinery
import sys
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from ..exceptions import LEAVING, PASSED, SENDER, scripts_own
from ..plumbing import is_users
from ..texts import FAULTS, error_text, message_of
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
    uncaught = recorder.uncaught

    def on_error(error: BaseException, fate: str) -> None:
        if fate != PASSED or uncaught.passed <= _MOST_PASSED:
            with contextlib.suppress(*FAULTS):
                recorder.log("error", fate=fate, number=uncaught.passed, **_facts(error, recorder))

    def on_exit(error: SystemExit) -> None:
        if error.code:
            doing, index = sample_of(error)
            recorder.log("exit", stack=_traceback(error), doing=doing, index=index)

    def on_leaving() -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and any(is_users(each[0]) for each in _traceback(error)):
            on_error(error, LEAVING)

    uncaught.listen(on_error)
    uncaught.on_exit.append(on_exit)
    recorder.on_leaving.append(on_leaving)
    vars(sys)["exit"] = _Exit(on_leaving)
    recorder.imports.after_import("multiprocessing.spawn", functools.partial(_guard, recorder))
    _follow_libraries(recorder)


class _Exit:
    """sys.exit, with which Hydra and many scripts end after they have printed an exception.

    Like the built-in, it is pickled by name and does not become a method.
    """

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure, self._exit = on_failure, sys.exit
        functools.update_wrapper(self, sys.exit)

    def __call__(self, status: Any = None, /) -> None:
        if isinstance(status, str | BaseException) or (isinstance(status, int) and status):
            self._on_failure()
        self._exit(status)

    def __reduce__(self) -> str:
        return "exit"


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
    """The parent got through the script's top level. If its child does not, that ran too much."""

    def watching(original: Callable[[str], None]) -> Callable[[str], None]:
        def import_script(name: str) -> None:
            try:
                original(name)
            except Exception as error:
                stack = _traceback(error)
                if not isinstance(error, ImportError) and any(e[2] == "<module>" for e in stack):
                    recorder.log("unguarded", stack=stack, error=error_text(error)[:500])
                raise

        return import_script

    for name in ("_fixup_main_from_path", "_fixup_main_from_name"):
        vars(spawn)[name] = watching(getattr(spawn, name))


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
        "sender": next(filter(None, map(_sender_in, frames[:1])), None),
        "doing": doing,
        "index": index,
        "tensors": [each for each, _ in zip(tensors, range(_MOST_TENSORS), strict=False)],
    }


def _sender_in(frame: FrameType) -> object:
    carrier = frame.f_locals.get("self") if frame.f_code.co_name == "reraise" else None
    return getattr(carrier, SENDER, None)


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
