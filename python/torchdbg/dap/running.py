"""Requests that let the process run, or stop it."""

import functools
from collections.abc import Callable

from torchdbg.dap import stack
from torchdbg.dap.adapter import Adapter, NotStopped
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.registry import request
from torchdbg.dap.wire import Message
from torchdbg.errors import UsageError
from torchdbg.session.process import Process


def _when_ready(adapter: Adapter, process: Process, action: Callable[[], None]) -> None:
    """A script that ran while a breakpoint was still being compiled would pass it."""

    def act() -> None:
        if process.is_stopped:
            action()

    if adapter.breakpoints.are_compiling:
        adapter.postponed[process.pid] = act
    else:
        action()
    # The editor takes the response to mean that it runs.
    adapter.shown.pop(process.pid, None)
    adapter.handles.forget(process.pid)


@request("configurationDone", supportsConfigurationDoneRequest=True)
def _configuration_done(adapter: Adapter, _: Arguments) -> None:
    main = adapter.session.main
    if adapter.is_configured:
        raise UsageError("configurationDone has come already")
    adapter.is_configured = True
    if not main.is_stopped:
        return
    if adapter.session.was_launched:
        enter = functools.partial(main.step, "into", main.pid, None)
        _when_ready(adapter, main, enter if adapter.stops_on_entry else main.resume)
    elif not adapter.stops_on_entry:
        main.resume()  # A job that was running is not held up by a compile.


def _check_configured(adapter: Adapter) -> None:
    if not adapter.is_configured:
        raise UsageError("send configurationDone first")


@request("continue", is_shown=True)
def _continue(adapter: Adapter, arguments: Arguments) -> Message:
    process, _ = adapter.owner(arguments)
    _check_configured(adapter)
    if not process.is_stopped:
        raise NotStopped
    _when_ready(adapter, process, process.resume)
    return {"allThreadsContinued": not adapter.shown}


def _step(mode: str, adapter: Adapter, arguments: Arguments) -> None:
    process, tid = adapter.stopped_owner(arguments)
    _check_configured(adapter)
    frame = stack.top(process, tid).frame
    if mode == "out" and (frame is None or (frame.is_python and frame.depth <= 1)):
        _when_ready(adapter, process, process.resume)
    else:
        # With no lines and no agent, only the caller is a place to stop.
        is_blind = frame and frame.line is None and process.agent is None and mode == "over"
        step = functools.partial(process.step, "out" if is_blind else mode, tid, frame)
        _when_ready(adapter, process, step)
    # The response speaks for this thread only, and the others would still be shown as paused.
    adapter.connection.event("continued", threadId=tid, allThreadsContinued=not adapter.shown)


for _command, _mode in {"next": "over", "stepIn": "into", "stepOut": "out"}.items():
    request(_command, is_shown=True)(functools.partial(_step, _mode))


@request("pause", is_shown=True)
def _pause(adapter: Adapter, arguments: Arguments) -> None:
    process, tid = adapter.owner(arguments)
    _check_configured(adapter)
    if process.is_stopped and process.pid in adapter.postponed:
        del adapter.postponed[process.pid]
        if process.stop.frame is None:
            process.step("into", tid, None)
    elif not process.holds(tid):
        process.interrupt(tid)
    elif tid != process.stop.tid:
        # While another process runs, the editor is told of only one thread of a C++ stop.
        adapter.connection.event("stopped", reason="pause", threadId=tid)
