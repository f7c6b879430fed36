"""The page that stands for a frame without source: what it is, and how to get its lines."""

import contextlib
import textwrap
from collections.abc import Iterator

from torchdbg._native import demangle
from torchdbg.dap.adapter import Adapter
from torchdbg.dap.handles import Place
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.operators.calls import Call
from torchdbg.operators.catalog import Selection
from torchdbg.process.memory import Modules
from torchdbg.render import places
from torchdbg.render.text import escaped
from torchdbg.stack.frames import Frame
from torchdbg.symbols.origins import origins

_WIDTH = 96


def page(adapter: Adapter, place: Place) -> str:
    frame, process = place.frame, place.process
    if frame is None:
        raise UsageError("that row of the stack has no page")
    signature, files = _identify(adapter, place, frame)
    sections = [_wrapped(signature, "    ")]
    if frame.call and frame.line is None:
        renderer = adapter.renderer(process)
        title = "Arguments" if frame.is_operator else f"It runs for {frame.call.title}, with"
        found = process.values.arguments(frame.call)
        sections += [[title, *(f"    {name} = {renderer.one_line(v)}" for name, v in found)]]
    callers = process.inspector.stack(place.tid).frames[place.index + 1 :]
    if caller := next((each for each in callers if each.is_python and not each.fold), None):
        sections += [["Called from", f"    {caller.function} at {places.place(caller)}"]]
    advice = (_wrapped(each, "    ", "    ") for each in _advice(adapter, frame, files))
    sections += [["To get lines", *(line for lines in advice for line in lines)]]
    return escaped("\n\n".join(map("\n".join, sections))) + "\n"


def _wrapped(text: str, indent: str, first: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _identify(adapter: Adapter, place: Place, frame: Frame) -> tuple[str, list[str]]:
    """Its whole signature, and the files that may define it."""
    with contextlib.suppress(TorchdbgError):
        if frame.is_operator and frame.call:
            return _schema(adapter, frame.call), []
        if frame.native and not frame.is_python:
            address = frame.native.pc - (frame.native.level > 0)
            module = Modules(place.process.pid).at(address)
            if module and (symbol := module.binary.index.at(address - module.bias)):
                return demangle(symbol.name), [each.path for each in origins(module.binary, symbol)]
    return frame.function, []


def _schema(adapter: Adapter, call: Call) -> str:
    catalog = adapter.session.context.catalog
    known = catalog.operators(Selection(call.name, call.overload)) if call.schema else []
    return known[0].schema if known else call.title


def _advice(adapter: Adapter, frame: Frame, files: list[str]) -> Iterator[str]:
    session = adapter.session
    if frame.file:
        yield f"It is at line {frame.line or '?'} of {frame.file}, and there is no such file here."
        return
    is_torchs = frame.library and frame.library.is_relative_to(session.torch.package)
    if not (frame.is_operator or is_torchs):
        yield f"{places.place(frame)} has no debug info, and is not one of torch's libraries."
        yield "Choose a caller in the call stack, or use Step Out."
        return
    if frame.is_operator:
        yield "Step Into goes on into the implementation, and compiles its file on the way."
    else:
        file = " or ".join(files) or "its file"
        yield f"Set a breakpoint on a line of {file}, which has lines from its next call on."
    try:
        yield f"PyTorch's source is in {session.context.lines.workshop.tree.root}"
    except TorchdbgError:
        yield (
            "That needs PyTorch's source. Run `torchdbg source fetch --python "
            f'{session.context.interpreter.path}`, or name a checkout as "source" in launch.json.'
        )
