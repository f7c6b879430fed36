"""Requests that evaluate the user's text: the console, watches, hovers and assignments."""

import ast
import re
import textwrap
from collections.abc import Callable

from torchdbg.dap import variables
from torchdbg.dap.adapter import Adapter
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.handles import Place
from torchdbg.dap.registry import request
from torchdbg.dap.tree import Entry
from torchdbg.dap.wire import Message
from torchdbg.dap.wording import for_editor
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.render.text import escaped
from torchdbg.render.values import ValueRenderer
from torchdbg.session import reloading
from torchdbg.session.events import State
from torchdbg.values.model import Tensor, Text, Unavailable, Value

_DOTTED = re.compile(r"(?<![\w.)\]])((?:[^\W\d]\w*\.)*)(\w*)$")


@request("evaluate", supportsEvaluateForHovers=True, supportsClipboardContext=True)
def _evaluate(adapter: Adapter, arguments: Arguments) -> Message:
    text, context = arguments.need("expression", str), arguments.get("context", str)
    is_typed = context == "repl"
    text = textwrap.dedent(text)  # Lines that are sent from the editor come with their indent.
    if is_typed and text.lstrip().startswith("%"):
        return _only_text(_command(adapter, arguments, text.strip()[1:]))
    place = variables.place_of(adapter, arguments)
    process = place.process
    # C++ has assignments of its own.
    is_cpp = place.frame and not place.frame.is_python and place.frame.line
    if is_typed and _is_statement(text) and (process.state is State.PYTHON_STOP or not is_cpp):
        process.values.execute(text, place.tid, place.index)
        _invalidate(adapter)
        return _only_text("")
    # A watch that stopped at a breakpoint would be asked for again there, without end.
    entry = variables.evaluated(place, text, may_stop=is_typed)
    described = _as_result(adapter, place, entry, "result")
    is_long = isinstance(entry.value, Tensor | Text)
    if context == "clipboard" or (is_typed and is_long):
        renderer = ValueRenderer(process.read, all_values=context == "clipboard")
        described["result"] = escaped("\n".join(_lines(renderer, entry.value)))
    return described


def _lines(renderer: ValueRenderer, value: Value) -> list[str]:
    lines = renderer.lines(value)
    return [*lines[:-1], for_editor(lines[-1])] if isinstance(value, Tensor) else lines


def _only_text(text: str) -> Message:
    return {"result": escaped(text), "variablesReference": 0}


def _as_result(adapter: Adapter, place: Place, entry: Entry, key: str) -> Message:
    described = variables.describe(adapter, place, entry)
    del described["name"]
    described.pop("evaluateName", None)
    described[key] = described.pop("value")
    return described


def _is_statement(text: str) -> bool:
    def parses(mode: str) -> bool:
        try:
            return bool(ast.parse(text.strip(), mode=mode))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False

    return not parses("eval") and parses("exec")


def _invalidate(adapter: Adapter) -> None:
    if adapter.client and adapter.client.takes_invalidation:
        adapter.connection.event("invalidated", areas=["variables"])


@request("setExpression", is_shown=True, supportsSetExpression=True)
def _set_expression(adapter: Adapter, arguments: Arguments) -> Message:
    target, place = arguments.need("expression", str), variables.place_of(adapter, arguments)
    assignment = f"{target} = {arguments.need('value', str)}"
    if place.frame and not place.frame.is_python:
        if isinstance(variables.evaluated(place, target).value, Tensor | Unavailable):
            raise TorchdbgError("in C++ only plain values, such as numbers, can be changed")
        variables.evaluated(place, assignment)
    else:
        place.process.values.execute(assignment, place.tid, place.index, may_stop=False)
    _invalidate(adapter)
    return _as_result(adapter, place, variables.evaluated(place, target), "value")


@request("completions", supportsCompletionsRequest=True, completionTriggerCharacters=[".", "%"])
def _completions(adapter: Adapter, arguments: Arguments) -> Message:
    assert adapter.client is not None
    lines = arguments.need("text", str).split("\n")
    number = arguments.get("line", int)
    line = lines[min(max(adapter.line_in(number), 1), len(lines)) - 1] if number else lines[0]
    # Columns count UTF-16 units.
    units = 2 * max(arguments.need("column", int) - adapter.client.first_column, 0)
    before = line.encode("utf-16-le", "replace")[:units].decode("utf-16-le", "replace")
    names: list[str] = []
    match = _DOTTED.search(before[-1000:])
    if re.fullmatch(r"\s*%\w*", before):
        names = list(_COMMANDS)
    elif match and adapter.session.stopped:
        place = variables.place_of(adapter, arguments)
        names = place.process.values.completions(place.tid, place.index, match[1].split(".")[:-1])
    start = match[2] if match else ""
    fitting = (each for each in dict.fromkeys(names) if each.startswith(start))
    wanted = sorted(each for each in fitting if start or not each.startswith("_"))
    return {"targets": [{"label": each} for each in wanted]}


# The prompt's commands that an editor has no button for.


def _why(adapter: Adapter, _arguments: Arguments, _text: str) -> str:
    session = adapter.session
    texts = (session.explainer.so_far(each, session.main) for each in session.explainer.unhit)
    return for_editor("\n".join(texts) or "Every breakpoint that is set has been hit.")


def _reload(adapter: Adapter, _arguments: Arguments, name: str) -> str:
    session = adapter.session
    files = [session.resolver.find_file(name.strip("'\""), session.main.pid)] if name else []
    reloaded = reloading.reload(session.main, files)
    return "\n".join(f"reloaded {each.name}: its next call runs the edit" for each in reloaded)


def _gdb(adapter: Adapter, arguments: Arguments, command: str) -> str:
    if not command:
        raise UsageError("use `%gdb COMMAND`, as in `%gdb info registers`")
    place = variables.place_of(adapter, arguments)
    return place.process.run_gdb_command(command, place.tid, place.index).rstrip("\n")


_COMMANDS: dict[str, Callable[[Adapter, Arguments, str], str]] = {
    "why": _why,
    "reload": _reload,
    "gdb": _gdb,
}


def _command(adapter: Adapter, arguments: Arguments, line: str) -> str:
    name, _, rest = line.partition(" ")
    if name not in _COMMANDS:
        raise UsageError("the console's commands are %why, %reload [FILE] and %gdb COMMAND")
    return _COMMANDS[name](adapter, arguments, rest.strip())
