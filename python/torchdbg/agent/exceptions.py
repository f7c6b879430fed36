"""Python exceptions as stops: hearing of those that nothing has caught, and describing them."""

import sys
from collections.abc import Callable
from types import FrameType, ModuleType, TracebackType
from typing import Any

from .hooks import ImportWatcher
from .runtime import Runtime

_LONGEST_TEXT = 20_000


def entries(traceback: TracebackType | None) -> list[TracebackType]:
    """Oldest first."""
    found = []
    while traceback is not None:
        found.append(traceback)
        traceback = traceback.tb_next
    return found


def frame_facts(frame: FrameType, line: int | None, depth: int) -> dict[str, object]:
    code = frame.f_code
    function = getattr(code, "co_qualname", code.co_name)
    return {"function": function, "file": code.co_filename, "line": line, "depth": depth}


def facts(catch: str, error: BaseException, passed: list[TracebackType]) -> dict[str, object]:
    """`passed` is where the exception has been, oldest first."""
    try:
        message = str(error)[:_LONGEST_TEXT]
    except Exception:  # noqa: BLE001 - any __str__ may fail in any way
        message = "<its str() raised an error>"
    frames = [frame_facts(each.tb_frame, each.tb_lineno, n) for n, each in enumerate(passed, 1)]
    lines = (f'  File "{f["file"]}", line {f["line"]}, in {f["function"]}\n' for f in frames)
    return {
        "catch": catch,
        "type": type(error).__qualname__,
        "message": message,
        "traceback": "".join(lines)[-_LONGEST_TEXT:],
        "frames": frames if catch == "uncaught" else [],
    }


class Uncaught:
    """Calls back just before Python reports an exception, whoever's hook does the reporting."""

    def __init__(
        self, runtime: Runtime, imports: ImportWatcher, on_error: Callable[[BaseException], None]
    ) -> None:
        self._runtime = runtime
        self._imports = imports
        self._on_error = on_error
        self._is_listening = False

    def listen(self) -> None:
        """An audit hook cannot be taken out, so this waits until it is first wanted."""
        if not self._is_listening:
            self._is_listening = True
            self._runtime.before_excepthook(lambda arguments: self._on_error(arguments[2]))
            self._imports.after_import("threading", self._follow_threads)

    def _follow_threads(self, threading: ModuleType) -> None:
        """Each thread makes itself a function that finds and calls the hook."""
        make = getattr(threading, "_make_invoke_excepthook", None)
        if make is None:
            return

        def wrapped(invoke: Callable[[Any], None]) -> Callable[[Any], None]:
            def stop_and_invoke(thread: Any) -> None:
                error = sys.exc_info()[1]
                if error is not None and not isinstance(error, SystemExit):
                    self._on_error(error)
                invoke(thread)

            return stop_and_invoke

        vars(threading)["_make_invoke_excepthook"] = lambda: wrapped(make())
        for each in threading.enumerate():
            each._invoke_excepthook = wrapped(make())
