"""How this process's children have ended, which only it is told, and the signals that it sends."""

import functools
import sys
from types import ModuleType
from typing import Any

from .core import Recorder
from .places import stack_from

# Each sets `returncode` when it has collected the child.
_COLLECTORS = {
    "multiprocessing.popen_fork": "poll",
    "multiprocessing.popen_forkserver": "poll",
    "subprocess": "_handle_exitstatus",
}


def start(recorder: Recorder) -> None:
    def on_kill(arguments: tuple[int, ...]) -> None:
        target, number = arguments
        if number:
            stack = stack_from(sys._getframe())[:12]
            facts = {"stack": stack, "is_cleanup": sys.exc_info()[1] is not None}
            recorder.log("signal", target=abs(target), signal=int(number), **facts)

    recorder.runtime.before_kill(on_kill)
    for module, method in _COLLECTORS.items():
        recorder.imports.after_import(module, functools.partial(_follow, recorder, method))


def _follow(recorder: Recorder, method: str, module: ModuleType) -> None:
    original, log = getattr(module.Popen, method), recorder.log

    @functools.wraps(original)
    def collect(child: Any, *arguments: Any, **options: Any) -> Any:
        was_running = child.returncode is None
        result = original(child, *arguments, **options)
        # A finaliser can call this when there is little left of Python.
        if was_running and child.returncode and not sys.is_finalizing():
            log("ended", child=child.pid, code=child.returncode)
        return result

    setattr(module.Popen, method, collect)
