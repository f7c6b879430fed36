"""Python exceptions as stops: hearing of those that nothing has caught, and describing them."""

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType, ModuleType, TracebackType
from typing import Any

from .hooks import ImportWatcher
from .plumbing import AGENT_FOLDER
from .runtime import Runtime
from .texts import message_of

# The fates of an exception. A worker passes it to its parent, which may well catch it.
ENDS_PROCESS, ENDS_THREAD, PASSED = "process", "thread", "passed"
# It was being handled as the process began to leave, which may be all that is ever heard of it.
LEAVING = "leaving"
SENDER = "_torchdbg_sender"

_LONGEST_TEXT = 20_000
# What workers put an exception in, to send it.
_CARRIERS = {
    "torch._utils": "ExceptionWrapper",
    "multiprocessing.pool": "ExceptionWithTraceback",
    "concurrent.futures.process": "_ExceptionWithTraceback",
}


def entries(traceback: TracebackType | None) -> list[TracebackType]:
    """Oldest first."""
    found = []
    while traceback is not None:
        found.append(traceback)
        traceback = traceback.tb_next
    return found


def scripts_own(traceback: TracebackType | None) -> list[TracebackType]:
    """A RecursionError or a Ctrl-C can strike inside our tracing."""
    passed = entries(traceback)
    return [e for e in passed if not e.tb_frame.f_code.co_filename.startswith(AGENT_FOLDER)]


def frame_facts(frame: FrameType, line: int | None, depth: int) -> dict[str, object]:
    code = frame.f_code
    function = getattr(code, "co_qualname", code.co_name)
    return {"function": function, "file": code.co_filename, "line": line, "depth": depth}


def facts(catch: str, error: BaseException, passed: list[TracebackType]) -> dict[str, object]:
    """`passed` is where the exception has been, oldest first."""
    frames = [frame_facts(each.tb_frame, each.tb_lineno, n) for n, each in enumerate(passed, 1)]
    lines = (f'  File "{f["file"]}", line {f["line"]}, in {f["function"]}\n' for f in frames)
    return {
        "catch": catch,
        "type": type(error).__qualname__,
        "message": message_of(error)[:_LONGEST_TEXT],
        "traceback": "".join(lines)[-_LONGEST_TEXT:],
        "frames": frames if catch == "uncaught" else [],
    }


class Uncaught:
    """Calls back just before an exception is reported, whoever does the reporting.

    A listener gets the exception and its fate.
    """

    def __init__(self, runtime: Runtime, imports: ImportWatcher) -> None:
        self._runtime = runtime
        self._imports = imports
        self._listeners: list[Callable[[BaseException, str], None]] = []
        # How many this process has passed on.
        self.passed = 0
        # Told when a child of multiprocessing calls sys.exit().
        self.on_exit: list[Callable[[SystemExit], None]] = []

    def listen(self, listener: Callable[[BaseException, str], None]) -> None:
        """An audit hook cannot be taken out, so this waits until it is first wanted."""
        if not self._listeners:
            self._runtime.before_excepthook(lambda given: self._tell(given[2], ENDS_PROCESS))
            self._imports.after_import("threading", self._follow_threads)
            self._imports.after_import("multiprocessing.process", self._follow_processes)
            for module, name in _CARRIERS.items():
                self._imports.after_import(module, functools.partial(self._follow_carrier, name))
        if listener not in self._listeners:
            self._listeners.append(listener)

    def _tell(self, error: BaseException | None, fate: str) -> None:
        if error is not None and not isinstance(error, SystemExit):
            for listener in self._listeners:
                listener(error, fate)

    def reporting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For the whole work of a process, whose errors its starter catches and prints."""

        def run(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                self._tell(error, ENDS_PROCESS)
                raise
            except SystemExit as error:
                for listener in self.on_exit:
                    listener(error)
                raise

        return run

    def _follow_processes(self, process: ModuleType) -> None:
        original = process.BaseProcess._bootstrap

        @functools.wraps(original)
        def _bootstrap(child: Any, *arguments: Any, **options: Any) -> Any:
            run = self.reporting(child.run)

            def run_once() -> None:
                del child.run  # The object may yet be pickled, for a child of its own.
                run()

            child.run = run_once
            return original(child, *arguments, **options)

        process.BaseProcess._bootstrap = _bootstrap

    def _follow_carrier(self, name: str, module: ModuleType) -> None:
        carrier = getattr(module, name)
        original = carrier.__init__

        @functools.wraps(original)
        def __init__(*arguments: Any, **options: Any) -> None:
            self.passed += 1
            self._tell(sys.exc_info()[1], PASSED)
            original(*arguments, **options)
            # torch's arrives whole, and so tells which of a worker's errors is being raised.
            vars(arguments[0])[SENDER] = os.getpid(), self.passed

        carrier.__init__ = __init__

    def _follow_threads(self, threading: ModuleType) -> None:
        """Each thread makes itself a function that finds and calls the hook."""
        make = getattr(threading, "_make_invoke_excepthook", None)
        if make is None:
            return

        def wrapped(invoke: Callable[[Any], None]) -> Callable[[Any], None]:
            def stop_and_invoke(thread: Any) -> None:
                self._tell(sys.exc_info()[1], ENDS_THREAD)
                invoke(thread)

            return stop_and_invoke

        vars(threading)["_make_invoke_excepthook"] = lambda: wrapped(make())
        for each in threading.enumerate():
            each._invoke_excepthook = wrapped(make())
