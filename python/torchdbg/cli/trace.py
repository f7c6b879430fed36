"""`torchdbg trace`."""

import contextlib
import dataclasses
import json
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from torchdbg.cli import output, render_trace
from torchdbg.cli.destination import opened, stdout_spared
from torchdbg.cli.where import sites_of
from torchdbg.operators.trace import Line, Trace, TraceReader
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Script
from torchdbg.process.terminal import Terminal
from torchdbg.session.events import Ended, Event, Note
from torchdbg.session.session import Session


@dataclass(frozen=True)
class Options:
    as_json: bool
    output: Path | None
    depth: int | None
    limit: int
    source: Path | None
    python: str | None


def trace_script(script: Script, options: Options) -> int:
    statuses: dict[int, int | None] = {}

    def on_event(event: Event) -> None:
        if isinstance(event, Note):
            output.progress(event.text)
        elif isinstance(event, Ended):
            statuses[event.pid] = event.status

    script.check()
    session = Session(Interpreter.choose(options.python), on_event)
    with opened(options.output) as destination:
        with stdout_spared(options.as_json and not options.output), contextlib.closing(session):
            records = _run(session, script, options)
        context = session.context
        sites = sites_of(context.catalog, context.lines.workshop)
        with records:
            trace = TraceReader(sites, context.layout).read(records, options.limit)
        status = statuses.get(session.main.pid) or 0
        if options.as_json:
            output.write(destination, json.dumps(_as_json(trace, session, status), indent=1))
        else:
            for line in render_trace.trace_lines(trace.lines, session.main.pid, options.depth):
                output.write(destination, *line)
    if not trace.is_complete:
        output.progress(f"The trace stops after {options.limit} calls. --limit raises that.")
    elif not trace.lines:
        output.progress(f"{script.name} ran no operator.")
    return status


def _run(session: Session, script: Script, options: Options) -> BinaryIO:
    terminal = Terminal(script_gets_piped_input=True)
    with contextlib.closing(terminal):
        signal.signal(signal.SIGWINCH, lambda *_: terminal.copy_size())
        session.loop.wake_on_signals()
        try:
            records = session.trace(script, terminal.streams, options.source, options.limit)
            with terminal.lent():
                session.wait()
            terminal.drain()
        finally:
            signal.set_wakeup_fd(-1)
    return records


def _as_json(trace: Trace, session: Session, status: int) -> dict[str, Any]:
    def line(each: Line) -> dict[str, Any]:
        place = dict.fromkeys(("file", "line", "function", "module", "module_type"))
        place |= dataclasses.asdict(each.place) if each.place else {}
        calls = list(map(dataclasses.asdict, each.calls))
        return place | {
            "backward": each.is_backward,
            "pid": each.pid,
            "tid": each.tid,
            "calls": calls,
        }

    return {
        "format": 1,
        "findings": [],
        "torch": session.torch.version,
        "pid": session.main.pid,
        "status": status,
        "complete": trace.is_complete,
        "lines": list(map(line, trace.lines)),
    }
