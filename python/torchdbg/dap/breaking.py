"""Requests about breakpoints."""

from torchdbg.dap import variables
from torchdbg.dap.adapter import Adapter
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.breakpoints import Watched, Wish
from torchdbg.dap.registry import request
from torchdbg.dap.wire import Message
from torchdbg.dap.wording import for_editor
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.session.events import Catch
from torchdbg.session.locations import Location
from torchdbg.session.process import NO_AGENT
from torchdbg.session.watches import elements_of

_FILTERS = {
    Catch.UNCAUGHT: (
        "Python: uncaught exceptions",
        "Stop when one ends a process, a thread or a worker's task.",
    ),
    Catch.RAISED: ("Python: raised exceptions", "Stop when one first comes to your own code."),
    Catch.THROWN: ("C++: c10::Error", "Stop where PyTorch's C++ throws it, as TORCH_CHECK does."),
    Catch.NAN: ("Tensors: NaN or inf", "Stop at an operator that makes one from finite inputs."),
}


def _wish(where: Location | str | Watched, given: Arguments) -> Wish:
    condition, hits = ((given.get(key, str) or "").strip() for key in ("condition", "hitCondition"))
    return Wish(where, condition or None, hits or None, given.get("logMessage", str) or None)


@request(
    "setBreakpoints",
    supportsConditionalBreakpoints=True,
    supportsHitConditionalBreakpoints=True,
    supportsLogPoints=True,
)
def _set_breakpoints(adapter: Adapter, arguments: Arguments) -> Message:
    source, given = Arguments(arguments.need("source", dict)), arguments.objects("breakpoints")
    if "breakpoints" not in arguments.all:
        given = [Arguments({"line": each}) for each in arguments.get("lines", list) or []]
    lines = [adapter.line_in(each.need("line", int)) for each in given]
    if min(lines, default=1) < 1:
        raise UsageError("a breakpoint's line lies before the file's first")
    path = source.get("path", str)
    if source.get("sourceReference", int):
        refusal = {"verified": False, "reason": "failed", "message": "this page is not code"}
        return {"breakpoints": [refusal] * len(given)}
    if not path:
        raise UsageError('"source" needs a "path"')
    wishes = [_wish(Location(path, line), each) for line, each in zip(lines, given, strict=True)]
    return {"breakpoints": adapter.breakpoints.replace(("file", path), wishes)}


@request("setFunctionBreakpoints", supportsFunctionBreakpoints=True)
def _set_function_breakpoints(adapter: Adapter, arguments: Arguments) -> Message:
    wishes = [_wish(each.need("name", str), each) for each in arguments.objects("breakpoints")]
    return {"breakpoints": adapter.breakpoints.replace("functions", wishes)}


@request("dataBreakpointInfo", supportsDataBreakpoints=True)
def _data_breakpoint_info(adapter: Adapter, arguments: Arguments) -> Message:
    try:
        place, entry = variables.named(adapter, arguments)
        name = entry.expression or entry.name
        watched = Watched(
            name, elements_of(name, entry.value, place.process.pid).tensor, place.process.stop
        )
    except TorchdbgError as error:
        return {"dataId": None, "description": str(error)}
    adapter.breakpoints.watchable.append(watched)
    number = len(adapter.breakpoints.watchable) - 1
    return {"dataId": str(number), "description": name, "accessTypes": ["write"]}


@request("setDataBreakpoints")
def _set_data_breakpoints(adapter: Adapter, arguments: Arguments) -> Message:
    known = {str(number): each for number, each in enumerate(adapter.breakpoints.watchable)}
    given = arguments.objects("breakpoints")
    if not all(each.need("dataId", str) in known for each in given):
        raise UsageError('a "dataId" is not one that dataBreakpointInfo gave')
    wishes = [_wish(known[each.need("dataId", str)], each) for each in given]
    return {"breakpoints": adapter.breakpoints.replace("data", wishes)}


@request(
    "setExceptionBreakpoints",
    exceptionBreakpointFilters=[
        {
            "filter": each.value,
            "label": label,
            "description": text,
            "default": each is Catch.UNCAUGHT,
        }
        for each, (label, text) in _FILTERS.items()
    ],
)
def _set_exception_breakpoints(adapter: Adapter, arguments: Arguments) -> Message:
    session, known = adapter.session, {each.value: each for each in _FILTERS}
    names = arguments.strings("filters")
    if unknown := [each for each in names if each not in known]:
        raise UsageError(f"there is no filter {unknown[0]}; there are {', '.join(known)}")
    if session.settings.stops:
        session.settings.catches = frozenset(known[each] for each in names)
        session.update_breakpoints()
    works = (session.was_launched or known[each] in (Catch.THROWN, Catch.NAN) for each in names)
    refusal = {"verified": False, "reason": "failed", "message": for_editor(NO_AGENT)}
    return {"breakpoints": [{"verified": True} if each else refusal for each in works]}
