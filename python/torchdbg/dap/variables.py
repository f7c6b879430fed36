"""Requests about scopes and variables."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torchdbg.dap import stack, tensor_view, tree
from torchdbg.dap.adapter import Adapter, NotStopped
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.handles import Place
from torchdbg.dap.registry import request
from torchdbg.dap.tree import Branches, Entry
from torchdbg.dap.wire import Message
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.render.text import escaped
from torchdbg.values.model import Tensor, Text, Value

# For an editor that does not ask in pages.
_MOST_AT_ONCE = 1000
# The protocol's counts are 32-bit.
_MOST_COUNTED = (1 << 31) - 1


@dataclass
class _Node:
    place: Place
    branches: Branches
    entry: Entry | None = None
    # Its entries that the editor has been given, by name.
    given: dict[str, Entry] = field(default_factory=dict)


def place_of(adapter: Adapter, arguments: Arguments) -> Place:
    """The frame that a request names, or else the one that has stopped."""
    if number := arguments.get("frameId", int):
        return adapter.handles.get(number, Place)
    for process in adapter.session.stopped:
        return stack.top(process, process.stop.tid)
    raise NotStopped


def describe(adapter: Adapter, place: Place, entry: Entry) -> Message:
    """As a Variable of the protocol."""
    process, value = place.process, entry.value
    text = adapter.renderer(process).one_line(value) if entry.text is None else entry.text
    described: Message = {
        "name": escaped(entry.name),
        "value": escaped(text),
        "variablesReference": 0,
    }
    if entry.expression:
        described["evaluateName"] = entry.expression
    if entry.is_lazy:
        described["presentationHint"] = {"lazy": True}
    if branches := tree.branches(process, entry):
        described["variablesReference"] = adapter.handles.add(
            process, _Node(place, branches, entry)
        )
        if branches.indexed:
            described["indexedVariables"] = min(branches.indexed_count, _MOST_COUNTED)
        if branches.named_count:
            described["namedVariables"] = branches.named_count
        if isinstance(value, Tensor):
            described["__vscodeVariableMenuContext"] = "tensor"
    return described


@request("scopes")
def _scopes(adapter: Adapter, arguments: Arguments) -> Message:
    place = adapter.handles.get(arguments.need("frameId", int), Place)
    frame, values, where = place.frame, place.process.values, (place.tid, place.index)
    scopes: list[Message] = []

    def add(name: str, read: Callable[[], list[Entry]], hint: str | None = None) -> None:
        number = adapter.handles.add(place.process, _Node(place, Branches(read)))
        scope = {"name": name, "variablesReference": number, "expensive": False}
        scopes.append(scope | ({"presentationHint": hint} if hint else {}))

    def own() -> list[Entry]:
        is_native = frame is not None and not frame.is_python
        found = values.variables(*where, arguments=True) if is_native else []
        return _result(place) + _by_name(found + values.variables(*where, arguments=False))

    if frame is None:
        return {"scopes": []}
    if frame.is_python or frame.line:
        add("Locals", own, "locals")
    elif _result(place):
        add("Result", lambda: _result(place), "returnValue")
    if frame.is_python and frame.function != "<module>":
        add("Globals", lambda: _by_name(values.globals(*where)))
    if call := frame.call:
        # Beside C++ variables, an argument's name may mean one of those.
        title = f"Arguments of {call.title}"
        add(title, lambda: _by_name(values.arguments(call), frame.line is None), "arguments")
    return {"scopes": scopes}


def _by_name(found: list[tuple[str, Value]], are_in_scope: bool = True) -> list[Entry]:
    return [
        Entry(name, value, name if are_in_scope and name.isidentifier() else None)
        for name, value in found
    ]


def _result(place: Place) -> list[Entry]:
    stop = place.process.stop
    if stop.returned is None or (place.tid, place.index) != (stop.tid, 0):
        return []
    whose = f" by {stop.returned.operator}" if stop.returned.operator else ""
    return [Entry(f"(returned{whose})", stop.returned.value)]


@request("variables")
def _variables(adapter: Adapter, arguments: Arguments) -> Message:
    node = adapter.handles.get(arguments.need("variablesReference", int), _Node)
    wanted, branches = arguments.get("filter", str), node.branches
    if wanted not in (None, "named", "indexed"):
        raise UsageError('"filter" must be named or indexed')
    start, count = arguments.count("start"), arguments.count("count")
    stop = start + count if count else 1 << 62
    named = branches.named() if branches.named and wanted != "indexed" else []
    entries = named[start:stop]
    if branches.indexed and wanted != "named":
        entries += _page(branches, max(start - len(named), 0), max(stop - len(named), 0))
    node.given |= {escaped(each.name): each for each in entries}
    return {"variables": [describe(adapter, node.place, each) for each in entries]}


def _page(branches: Branches, start: int, stop: int) -> list[Entry]:
    assert branches.indexed is not None
    stop = min(stop, branches.indexed_count)
    end = min(stop, start + _MOST_AT_ONCE)
    rest = Entry("...", Text(f"{stop - end} more"), entries=lambda: _page(branches, end, stop))
    return branches.indexed(start, end) + [rest] * (stop > end) if start < stop else []


def evaluated(place: Place, expression: str, may_stop: bool = False) -> Entry:
    if not expression.strip():
        raise UsageError("the expression is empty")
    result = place.process.values.evaluate(expression, place.tid, place.index, may_stop)
    return Entry(expression, result.value, expression.strip())


def named(adapter: Adapter, arguments: Arguments) -> tuple[Place, Entry]:
    """The member of a container that a request names, or else its expression."""
    name = arguments.need("name", str)
    if number := arguments.get("variablesReference", int):
        node = adapter.handles.get(number, _Node)
        if name not in node.given:
            raise UsageError(f"there is no variable {name} there")
        return node.place, node.given[name]
    place = place_of(adapter, arguments)
    return place, evaluated(place, name)


@request("torchdbg/tensor")
def _tensor(adapter: Adapter, arguments: Arguments) -> Message:
    if number := arguments.get("variablesReference", int):
        node = adapter.handles.get(number, _Node)
        place, entry = node.place, node.entry or Entry("that", Text("a scope"))
    else:
        place = place_of(adapter, arguments)
        entry = evaluated(place, arguments.need("expression", str))
    if not isinstance(entry.value, Tensor):
        shown = adapter.renderer(place.process).one_line(entry.value)
        raise TorchdbgError(f"{entry.name} is not a dense tensor in main memory, but {shown[:200]}")
    return tensor_view.view(place.process.read, entry.value, arguments.all)
