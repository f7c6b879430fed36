"""Answers the requests of gdb/debugger.py."""

import bisect
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import gdb

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_handlers: dict[str, Callable[..., Any]] = {}
_breakpoints: dict[int, gdb.Breakpoint] = {}
# Deleted ones too, since a hit may be reported after that.
_ours: set[int] = set()
_last_hits: list[int] = []


def serve(encoded: str) -> None:
    name, arguments = json.loads(bytes.fromhex(encoded))
    try:
        answer = {"value": _handlers[name](**arguments)}
    except (gdb.error, gdb.GdbError) as error:
        answer = {"error": str(error)}
    gdb.write(f"torchdbg-reply {json.dumps(answer)}\n")


def _request(handler: _Handler) -> _Handler:
    _handlers[handler.__name__] = handler
    return handler


def _on_stop(event: gdb.StopEvent) -> None:
    # MI names only the first of several breakpoints at one address.
    _last_hits[:] = [each.number for each in getattr(event, "breakpoints", ())]


gdb.events.stop.connect(_on_stop)


def _switch(thread: int) -> gdb.InferiorThread:
    selected = gdb.selected_thread()
    if selected is not None and selected.num == thread:
        return selected
    for each in gdb.selected_inferior().threads():
        if each.num == thread:
            each.switch()
            return each
    raise gdb.GdbError("that thread has ended")


def _select(thread: int, level: int) -> gdb.Frame:
    _switch(thread)
    frame = gdb.newest_frame()
    for _ in range(level):
        frame = frame.older() or frame
    frame.select()
    return frame


def _thread_fields(thread: int) -> list[Any]:
    chosen = _switch(thread)
    ident = int(gdb.newest_frame().read_register("fs_base"))
    return [chosen.num, chosen.ptid[1], chosen.name or "", ident]


def _frame_fields(frame: gdb.Frame, level: int) -> list[Any]:
    place = frame.find_sal()
    has_line = bool(place.symtab and place.line)
    return [
        level,
        frame.pc(),
        int(frame.read_register("sp")),
        frame.name() if has_line else None,
        place.symtab.fullname() if has_line else None,
        place.line if has_line else None,
        frame.type() == gdb.SIGTRAMP_FRAME,
    ]


def _base(frame: gdb.Frame) -> int:
    while frame.type() == gdb.INLINE_FRAME and (holder := frame.older()):
        frame = holder
    caller = frame.older()
    return int(caller.read_register("sp")) if caller else 0


@_request
def version() -> str:
    match = re.search(r"\d+\.\d+", gdb.VERSION)
    return match[0] if match else "0"


@_request
def halt(thread: int) -> dict[str, Any]:
    fields = _thread_fields(thread)
    top = _frame_fields(gdb.newest_frame(), 0)
    if top[5]:  # It has lines, so it may be stepped next. This saves that step a request.
        top.append(_base(gdb.newest_frame()))
    foreign = any(number not in _ours for number in _last_hits)
    return {"thread": fields, "top": top, "breakpoints": _last_hits, "foreign": foreign}


@_request
def threads() -> list[list[Any]]:
    numbers = sorted(each.num for each in gdb.selected_inferior().threads())
    return [_thread_fields(number) for number in numbers]


@_request
def frames(thread: int, known: list[list[int]], limit: int) -> tuple[list[list[Any]], str | None]:
    _switch(thread)
    starts = sorted(known)
    found: list[list[Any]] = []
    frame: gdb.Frame | None = gdb.newest_frame()
    try:
        while frame is not None and len(found) < limit:
            found.append(_frame_fields(frame, len(found)))
            index = bisect.bisect_right(starts, [frame.pc() + 1]) - 1
            # Without a library's unwind tables gdb would guess, and go on from the guess.
            if index < 0 or frame.pc() >= starts[index][1]:
                break
            reason = frame.unwind_stop_reason()
            if reason > gdb.FRAME_UNWIND_OUTERMOST:
                return found, gdb.frame_stop_reason_string(reason)
            frame = frame.older()
    except gdb.error as error:
        return found, str(error)
    return found, None


def _file_argument(path: str) -> str:
    if "\n" in path:
        raise gdb.GdbError(f"gdb cannot open a path with a line break in it: {path!r}")
    return '"' + re.sub(r'(["\\])', r"\\\1", path) + '"'


@_request
def add_symbols(path: str, bias: int) -> None:
    gdb.execute(f"add-symbol-file {_file_argument(path)} -o {bias:#x}", to_string=True)


@_request
def move_source(old: str, new: str) -> None:
    gdb.execute(f"set substitute-path {_file_argument(old)} {_file_argument(new)}", to_string=True)


@_request
def remove_symbols(address: int) -> None:
    gdb.execute(f"remove-symbol-file -a {address:#x}", to_string=True)


@_request
def load_library(address: int) -> None:
    name = gdb.solib_name(address)
    if name is None:
        raise gdb.GdbError("gdb knows no library at that address")
    pattern = re.sub(r"[^A-Za-z0-9_/-]+", ".*", name)
    gdb.execute(f"sharedlibrary ^{pattern}$", to_string=True)


@_request
def symbol_files() -> list[str | None]:
    return [each.filename for each in gdb.objfiles()]


@_request
def register(thread: int, which: str) -> int:
    return int(_select(thread, 0).read_register(which))


@_request
def read(address: int, size: int) -> str:
    return bytes(gdb.selected_inferior().read_memory(address, size)).hex()


@_request
def write(changes: list[tuple[int, str]]) -> None:
    for address, data in changes:
        gdb.selected_inferior().write_memory(address, bytes.fromhex(data))


@_request
def move(thread: int, pc: int, sp: int) -> None:
    # With the pc set, gdb also keeps the kernel from restarting an interrupted system call.
    for register, value in (("sp", sp), ("pc", pc)):
        _select(thread, 0)
        gdb.parse_and_eval(f"${register} = {value:#x}")


def _keep(made: gdb.Breakpoint) -> int:
    _breakpoints[made.number] = made
    _ours.add(made.number)
    return made.number


@_request
def add_traps(addresses: list[int], thread: int | None) -> list[int]:
    made = [gdb.Breakpoint(f"*{address:#x}", internal=True) for address in addresses]
    for each in made:
        each.thread = thread
    return [_keep(each) for each in made]


@_request
def body_of(address: int) -> int:
    """Past the prologue where there are lines, since arguments cannot be read before that."""
    place = gdb.find_pc_line(address)
    block = gdb.block_for_pc(address) if place.symtab else None
    if block and place.last and place.last + 1 < block.end and not _is_optimised(place.symtab):
        return place.last + 1
    return address


@_request
def break_at_function(address: int) -> int:
    return _keep(gdb.Breakpoint(f"*{body_of(address):#x}"))


@_request
def watch_words(addresses: list[int]) -> list[int]:
    made = [gdb.Breakpoint(f"*(long *) {each:#x}", gdb.BP_WATCHPOINT) for each in addresses]
    if any(each.type != gdb.BP_HARDWARE_WATCHPOINT for each in made):
        for each in made:
            each.delete()
        raise gdb.GdbError("this machine gives gdb no debug registers, which `watch` needs")
    return [_keep(each) for each in made]


@_request
def forget_source() -> None:
    from torchdbg.gdb.inside import scopes

    scopes.forget_source()


def _is_optimised(symtab: gdb.Symtab) -> bool:
    from torchdbg.gdb.inside import scopes

    return scopes.is_optimised(symtab)


@_request
def break_at_line(file: str, line: int) -> int:
    made = gdb.Breakpoint(source=file, line=line)
    if made.pending:
        made.delete()
        raise gdb.GdbError(f"gdb finds no code for {file}:{line}")
    return _keep(made)


@_request
def set_condition(number: int, condition: str) -> None:
    for name in set(re.findall(r"(?<![\w.>$:])[A-Za-z_]\w*(?!\w|\s*(?:\(|::))", condition)):
        if _is_function_or_bare(name):
            raise gdb.GdbError(f"{name} is more likely a variable of Python's")
    _breakpoints[number].condition = condition


def _is_function_or_bare(name: str) -> bool:
    """libc has an `index` and a `step`, with which gdb would find `index == 5` false for ever."""
    try:
        answer = gdb.execute(f"info address {name}", to_string=True)
    except gdb.error:
        return False
    return "without debugging" in answer or "is a function" in answer


@_request
def delete(numbers: list[int]) -> None:
    for number in numbers:
        gone = _breakpoints.pop(number)
        if gone.is_valid():
            gone.delete()


# The modules below are loaded on first use, so that attaching does not wait for them.


@_request
def set_layout(layout: dict[str, Any]) -> None:
    from torchdbg.gdb.inside import methods

    methods.register(layout)


@_request
def evaluate(thread: int, level: int, expression: str) -> dict[str, Any]:
    from torchdbg.gdb.inside import describe, methods, scopes

    if name := scopes.first_unmade(_select(thread, level), expression):
        return {"unavailable": describe.unmade_text(name, expression)}
    methods.errors.clear()
    try:
        return describe.describe(gdb.parse_and_eval(expression))
    except gdb.error as error:
        raise gdb.GdbError([str(error), *methods.errors][-1]) from error


@_request
def variables(thread: int, level: int, arguments: bool) -> list[tuple[str, dict[str, Any]]]:
    from torchdbg.gdb.inside import describe, scopes

    frame = _select(thread, level)
    return [
        (symbol.name, describe.variable(symbol, frame, scopes.is_made(symbol, block, frame)))
        for symbol, block in scopes.variables(frame)
        if symbol.is_argument == arguments
    ]


@_request
def members(key: int, start: int, stop: int) -> list[tuple[str, dict[str, Any], str | None]]:
    from torchdbg.gdb.inside import describe

    return describe.members(key, start, stop)


@_request
def names(thread: int, level: int) -> list[str]:
    from torchdbg.gdb.inside import scopes

    return scopes.names(_select(thread, level))
