"""Requests about threads and their mixed stacks."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from torchdbg.dap import pages
from torchdbg.dap.adapter import Adapter
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.handles import Place
from torchdbg.dap.registry import request
from torchdbg.dap.wire import Message
from torchdbg.process.threads import thread_names
from torchdbg.render import places
from torchdbg.session.events import Catch
from torchdbg.session.process import Process
from torchdbg.stack.folding import THROW, UNMENTIONED


@request("threads")
def _threads(adapter: Adapter, _: Arguments) -> Message:
    threads = []
    for process in adapter.processes if adapter.has_session else ():
        label = process.label
        ours = process.agent.listener_tid if process.agent else None
        for tid, name in sorted(thread_names(process.pid).items()):
            # A child's other threads would bury the script's own.
            if tid != ours and (process.is_main or process.is_stopped or tid == process.pid):
                title = "Main thread" if tid == process.pid else f"{name} ({tid})"
                if label != "main":
                    title = label if tid == process.pid else f"{label}: {title}"
                threads.append({"id": tid, "name": title})
    return {"threads": threads}


def top(process: Process, tid: int) -> Place:
    """The frame that the editor shows as the thread's newest."""
    stop = process.stop
    if tid == stop.tid and not (stop.raised and stop.raised.catch is Catch.THROWN):
        return Place(process, tid, 0, stop.frame)
    frames = enumerate(process.inspector.stack(tid).frames)
    index, frame = next((each for each in frames if each[1].fold != THROW), (0, None))
    return Place(process, tid, index, frame)


@request("stackTrace", supportsDelayedStackTraceLoading=True)
def _stack_trace(adapter: Adapter, arguments: Arguments) -> Message:
    start, count = arguments.count("startFrame"), arguments.count("levels")
    rows = list(_rows(adapter, *adapter.stopped_owner(arguments)))
    page = rows[start : start + count if count else None]
    return {"stackFrames": [make() for make in page], "totalFrames": len(rows)}


def _rows(adapter: Adapter, process: Process, tid: int) -> Iterator[Callable[[], Message]]:
    """Only those of the page that is asked for are made."""
    stack, first = process.inspector.stack(tid), top(process, tid).index
    for index, frame in enumerate(stack.frames):
        if index == first or (index > first and frame.fold not in UNMENTIONED):
            yield partial(_frame, adapter, Place(process, tid, index, frame), index == first)
    nowhere = Place(process, tid, 0, None)
    for problem in stack.problems:
        yield partial(_label, adapter, nowhere, problem)
    nodes = [each for each in process.stop.calls if each.is_node and tid == process.stop.tid]
    if nodes and (made := nodes[-1].place):
        yield partial(_label, adapter, nowhere, f"{nodes[-1].name} was made in the forward pass")
        source = {"name": os.path.basename(made.file), "path": os.path.abspath(made.file)}
        line = {"source": source, "line": adapter.line_out(made.line)}
        yield lambda: _row(adapter, nowhere, made.function) | line


def _row(adapter: Adapter, place: Place, name: str) -> Message:
    assert adapter.client is not None
    # An editor asks for the top frame twice, and takes another number for another page.
    number = adapter.handles.add_once(place.process, place, (place.tid, place.index, name))
    return {"id": number, "name": name, "line": 0, "column": adapter.client.first_column}


def _label(adapter: Adapter, place: Place, text: str) -> Message:
    return _row(adapter, place, text) | {"presentationHint": "label", "column": 0}


def _frame(adapter: Adapter, place: Place, is_top: bool) -> Message:
    """Each has a source, since an editor focuses the first that does."""
    frame = place.frame
    assert frame is not None
    row = _row(adapter, place, frame.function)
    source: Message
    if frame.file and frame.line and os.path.isfile(frame.file):
        source = {"name": os.path.basename(frame.file), "path": os.path.abspath(frame.file)}
        row["line"] = adapter.line_out(frame.line)
    else:
        name = frame.function if frame.is_operator else places.place(frame)
        source = {"name": name, "sourceReference": row["id"], "origin": "no source"}
        row["line"] = adapter.line_out(1)
    if frame.fold and not is_top:
        row["presentationHint"] = "subtle"
        source |= {"presentationHint": "deemphasize", "origin": frame.fold}
    return row | {"source": source}


@request("source")
def _source(adapter: Adapter, arguments: Arguments) -> Message:
    inner = Arguments(arguments.get("source", dict)).get("sourceReference", int)
    place = adapter.handles.get(inner or arguments.need("sourceReference", int), Place)
    return {"content": pages.page(adapter, place)}


@request("torchdbg/sourceRoot")
def _source_root(adapter: Adapter, _: Arguments) -> Message:
    return {"path": str(adapter.session.context.lines.workshop.tree.root)}
