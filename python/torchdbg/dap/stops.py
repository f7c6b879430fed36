"""Telling the editor that a process has stopped, gone on or ended."""

from torchdbg.dap.adapter import Adapter
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.registry import request
from torchdbg.dap.wire import Message
from torchdbg.dap.wording import for_editor
from torchdbg.errors import UsageError
from torchdbg.process import finder
from torchdbg.render.calls import call_chain, change_text
from torchdbg.session.breakpoints import Line
from torchdbg.session.events import Catch, Reason, State, Stopped
from torchdbg.session.process import Process

_REASONS = {
    Reason.START: "entry",
    Reason.ATTACH: "entry",
    Reason.BREAKPOINT: "breakpoint",
    Reason.CALL: "breakpoint",
    Reason.STEP: "step",
    Reason.INTERRUPT: "pause",
    Reason.SIGNAL: "exception",
    Reason.EXCEPTION: "exception",
}


def settle(adapter: Adapter) -> None:
    if not adapter.has_session:
        return
    if not adapter.is_announced:
        _announce_process(adapter)
    if adapter.ending:
        status = adapter.ending.status
        adapter.close()
        if status is not None:
            adapter.connection.event("exited", exitCode=status)
        adapter.connection.event("terminated")
        return
    try:
        adapter.breakpoints.settle()
        while adapter.postponed and not adapter.breakpoints.are_compiling:
            adapter.postponed.popitem()[1]()
    finally:
        _follow(adapter)
    if adapter.ending:
        settle(adapter)


def _announce_process(adapter: Adapter) -> None:
    session, adapter.is_announced = adapter.session, True
    adapter.connection.event(
        "process",
        name=session.script.name if session.script else finder.command_line(session.main.pid),
        systemProcessId=session.main.pid,
        isLocalProcess=True,
        startMethod="launch" if session.was_launched else "attach",
    )
    adapter.connection.event("initialized")


def _follow(adapter: Adapter) -> None:
    if not adapter.is_configured:
        return
    stopped = {each.pid: each for each in adapter.session.stopped}
    for pid in adapter.shown.keys() - stopped.keys():
        tid = adapter.shown.pop(pid).tid
        adapter.handles.forget(pid)
        adapter.connection.event("continued", threadId=tid, allThreadsContinued=not adapter.shown)
    _follow_children(adapter)
    for pid, process in stopped.items():
        if process.stop is not adapter.shown.get(pid) and pid not in adapter.postponed:
            adapter.handles.forget(pid)
            adapter.shown[pid] = process.stop
            _announce_stop(adapter, process, process.stop)


def _follow_children(adapter: Adapter) -> None:
    """An editor asks for the threads again when one starts, so a new label is a new start."""
    known = adapter.children
    if known or len(adapter.session.processes) > 1:
        now = adapter.children = {p.pid: p.label for p in adapter.processes if not p.is_main}
        for pid in known.keys() - now.keys():
            adapter.connection.event("thread", reason="exited", threadId=pid)
        for pid, _ in now.items() - known.items():
            adapter.connection.event("thread", reason="started", threadId=pid)


def _announce_stop(adapter: Adapter, process: Process, stop: Stopped) -> None:
    if adapter.streams:
        adapter.streams.drain()
    body: Message = {
        "reason": _reason(adapter, stop),
        "threadId": stop.tid,
        "allThreadsStopped": process.state is State.NATIVE_STOP and len(adapter.processes) == 1,
        "hitBreakpointIds": adapter.breakpoints.ids_of(stop.breakpoints),
    }
    adapter.stops_on_entry = False
    if len(adapter.shown) > 1 and stop.reason in (Reason.BREAKPOINT, Reason.CALL):
        body["preserveFocusHint"] = True  # The user is busy with another process.
    if stop.raised:
        body |= {"description": f"Paused on {stop.raised.type}", "text": stop.raised.message}
    elif stop.reason is Reason.SIGNAL:
        body |= {"description": f"Paused on {stop.detail}", "text": stop.detail}
    elif stop.detail:
        adapter.say(for_editor(stop.detail))
    if stop.doing:
        paused = body.get("description", f"Paused on {body['reason']}")
        body["description"] = f"{paused}, {stop.doing}"
    for change in stop.changes:
        writer = call_chain(stop.calls) if change.is_caught else ""
        body["text"] = change_text(change) + f", in {writer}" * bool(writer)
        adapter.say(body["text"])
    adapter.connection.event("stopped", **body)


def _reason(adapter: Adapter, stop: Stopped) -> str:
    if adapter.stops_on_entry and stop.reason is Reason.STEP:
        return "entry"
    if stop.changes:
        return "data breakpoint"
    hit = [each for each in adapter.session.breakpoints.all if each.number in stop.breakpoints]
    if hit and not any(isinstance(each.target, Line) for each in hit):
        return "function breakpoint"
    return _REASONS[stop.reason]


@request("exceptionInfo", supportsExceptionInfoRequest=True)
def _exception_info(adapter: Adapter, arguments: Arguments) -> Message:
    stop = adapter.stopped_owner(arguments)[0].stop
    if stop.reason is Reason.SIGNAL:
        return {"exceptionId": stop.detail, "breakMode": "always"}
    if (raised := stop.raised) is None:
        raise UsageError("the process has not stopped at an exception")
    details = {"message": raised.message, "typeName": raised.type}
    return {
        "exceptionId": raised.type,
        "description": raised.message,
        "breakMode": "unhandled" if raised.catch is Catch.UNCAUGHT else "always",
        "details": details | ({"stackTrace": raised.traceback} if raised.traceback else {}),
    }
