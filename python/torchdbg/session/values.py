"""Expressions and variables in a stopped process, in whichever language has them."""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import NativeFrame, Thread
from torchdbg.gdb.mi import GdbError
from torchdbg.operators.calls import Call
from torchdbg.process.channel import Message
from torchdbg.process.core_file import require_live
from torchdbg.session.events import Evaluated, State
from torchdbg.session.native_expressions import evaluate_native
from torchdbg.session.operator_stops import AboutCall
from torchdbg.stack.frames import Frame
from torchdbg.values.cpython.frames import PyFrame
from torchdbg.values.cpython.interpreter import Given
from torchdbg.values.model import Inside, Member, Text, Unavailable, Value
from torchdbg.values.plain import show

if TYPE_CHECKING:
    from torchdbg.session.inspector import Inspector
    from torchdbg.session.process import Process

_T = TypeVar("_T")
_PLAIN_NAME = re.compile(r"(?<![\w.>$])(?<!::)[A-Za-z_]\w*")


@dataclass(frozen=True)
class Result:
    value: Value
    # Set if the names were found in a caller, not in the frame that was asked.
    found_in: Frame | None = None


class Values:
    """A frame is given by its thread and its index in that thread's stack."""

    def __init__(self, process: Process, inspector: Inspector) -> None:
        self._process = process
        self._inspector = inspector

    def _frames_from(self, tid: int, index: int) -> tuple[Frame, ...]:
        """The chosen frame and its callers. A Python stop's own frame needs no stack."""
        process = self._process
        if process.state is State.PYTHON_STOP and (tid, index) == (process.stop.tid, 0):
            return (process.stop.frame,) if process.stop.frame else ()
        return self._inspector.stack(tid).frames[index:]

    def _ask(self, kind: str, tid: int, frames: tuple[Frame, ...], **fields: Any) -> Any:
        process = self._process
        depth = next((each.depth for each in frames if each.is_python), 0)

        def late(reply: Message) -> None:
            value = reply.get("value")
            if value or "error" in reply:
                shown = self._inspector.decode(value) if value else Unavailable(reply["error"])
                process.context.emit(Evaluated(shown, process.pid))

        return process.python_stops.ask(
            kind, late, thread=self._inspector.ident(tid), depth=depth, **fields
        )

    def _in_gdb(self, request: str, tid: int, frame: NativeFrame | None, **fields: Any) -> Any:
        native = self._process.native
        with native.held():
            self._inspector.prepare_gdb()
            where = {
                "thread": self._inspector.thread(tid).number,
                "level": frame.level if frame else 0,
            }
            return native.debugger.request(request, interruptible=True, **where, **fields)

    def _native_names(self, tid: int, frames: tuple[Frame, ...]) -> list[str]:
        if not frames or frames[0].is_python or frames[0].line is None:
            return []
        names: list[str] = self._in_gdb("names", tid, frames[0].native)
        return names

    def _is_about_natives(self, expression: str, tid: int, frames: tuple[Frame, ...]) -> bool:
        return not set(_PLAIN_NAME.findall(expression)).isdisjoint(self._native_names(tid, frames))

    def _python_home(self, expression: str, frames: tuple[Frame, ...]) -> Frame | None:
        """The newest Python frame that knows all the expression's names."""
        try:
            nodes = ast.walk(ast.parse(expression.strip(), mode="eval"))
        except (SyntaxError, ValueError):
            return None
        return self._home_of({node.id for node in nodes if isinstance(node, ast.Name)}, frames)

    def _home_of(self, names: set[str], frames: tuple[Frame, ...]) -> Frame | None:
        # Plumbing has a `self`, an `args` and an `input` that nobody means.
        callers = [each for each in frames if each is frames[0] or not each.fold]
        # Builtins are a last resort, since a script may well call its tensor `input`.
        for wanted in (names, names - vars(builtins).keys()):
            for frame in callers if wanted else ():
                python = frame.python
                if python and all(
                    self._inspector.interpreter().defines(python, each) for each in wanted
                ):
                    return frame
        return None

    def _evaluate_natively(self, expression: str, tid: int, frames: tuple[Frame, ...]) -> Value:
        def in_gdb(text: str) -> Value:
            frame = frames[0].native if frames else None
            try:
                return self._inspector.decode(self._in_gdb("evaluate", tid, frame, expression=text))
            except GdbError as error:
                raise TorchdbgError(_explain(str(error), expression, frames)) from error

        return evaluate_native(expression, in_gdb, self._inspector.read)

    def _from_memory(
        self,
        how: Callable[[PyFrame | None, str, Given], _T],
        expression: str,
        frames: tuple[Frame, ...],
        number: int | None = None,
    ) -> tuple[_T, Frame | None] | None:
        """With an operator's arguments, or else in a Python frame. None if neither has the names.

        The arguments stand for the variables of a frame without lines, so there they come first.
        """
        home = self._python_home(expression, frames)
        call = frames[0].call if frames else None
        if call and (home is None or frames[0].line is None):
            try:
                about = AboutCall(self._process, call, expression, number)
            except TorchdbgError:
                return None  # It is C++, then.
            if about.uses_call or (number and frames[0].is_operator):
                others = self._home_of(about.other_names, frames)
                others = others or next((each for each in frames if each.python), None)
                try:
                    return how(others.python if others else None, about.text, about.given), None
                except TorchdbgError as error:
                    # `self.weight` is the module's, though the operator has a `self` too.
                    if (
                        home is None
                        or (frames[0].is_operator and number)
                        or isinstance(error, Cancelled)
                    ):
                        raise
        return (how(home.python, expression.strip(), {}), home) if home and home.python else None

    def evaluate(self, expression: str, tid: int, index: int, may_stop: bool = True) -> Result:
        frames = self._frames_from(tid, index)
        if not self._is_about_natives(expression, tid, frames):
            if self._process.state is State.PYTHON_STOP:
                found = self._ask("evaluate", tid, frames, text=expression, may_stop=may_stop)
                return Result(self._inspector.decode(found))
            if read := self._from_memory(self._read_value, expression, frames):
                return Result(read[0], None if read[1] is frames[0] else read[1])
        value = self._evaluate_natively(expression, tid, frames)
        return Result(self._filled_in(expression.strip(), value, frames))

    def _filled_in(self, name: str, value: Value, frames: tuple[Frame, ...]) -> Value:
        """A Scalar that a file only passes along cannot be read there, but the operator has it."""
        call = frames[0].call if frames else None
        if call and isinstance(value, Unavailable) and "only declared" in value.reason:
            return dict(self.arguments(call)).get(name, value)
        return value

    def _read_value(self, frame: PyFrame | None, expression: str, given: Given) -> Value:
        return self._inspector.interpreter().evaluate(frame, expression, given)

    def _read_truth(self, frame: PyFrame | None, expression: str, given: Given) -> bool:
        return self._inspector.interpreter().test(frame, expression, given)

    def _at_breakpoint(
        self,
        how: Callable[[PyFrame | None, str, Given], _T],
        expression: str,
        tid: int,
        number: int,
    ) -> tuple[_T, Frame | None] | None:
        frames = self._inspector.stack(tid).frames
        is_native = self._is_about_natives(expression, tid, frames)
        return None if is_native else self._from_memory(how, expression, frames, number)

    def peek(self, expression: str, tid: int, number: int) -> Value:
        """A native logpoint's expression, which has the names that a condition has."""
        try:
            if found := self._at_breakpoint(self._read_value, expression, tid, number):
                return found[0]
            return self._evaluate_natively(expression, tid, self._inspector.stack(tid).frames)
        except TorchdbgError as error:
            return Unavailable(str(error))

    def test(self, condition: str, tid: int, number: int) -> bool:
        """A native breakpoint's condition: about C++, or an operator and the Python callers."""
        if found := self._at_breakpoint(self._read_truth, condition, tid, number):
            return found[0]
        frames = self._inspector.stack(tid).frames
        value = self._evaluate_natively(f"({condition}) ? 1 : 0", tid, frames)
        if isinstance(value, Unavailable):
            raise TorchdbgError(value.reason)
        return value != Text("0")

    def execute(self, statement: str, tid: int, index: int, may_stop: bool = True) -> None:
        require_live(self._process.pid)
        if self._process.state is not State.PYTHON_STOP:
            raise TorchdbgError("statements run only in a Python stop. `finish` leads to one.")
        self._ask("execute", tid, self._frames_from(tid, index), text=statement, may_stop=may_stop)

    def history_value(self, name: str, thread: Thread) -> Value:
        try:
            return self._inspector.decode(
                self._in_gdb("evaluate", thread.tid, None, expression=name)
            )
        except TorchdbgError as error:
            return Unavailable(str(error))

    def variables(self, tid: int, index: int, arguments: bool) -> list[tuple[str, Value]]:
        """A C++ frame's arguments or locals. For a Python frame, both are its locals."""
        frames = self._frames_from(tid, index)
        if frames and not frames[0].is_python:
            if frames[0].line is None and frames[0].call and (arguments or frames[0].is_operator):
                return self.arguments(frames[0].call)
            if frames[0].line is None:
                raise TorchdbgError(f"{frames[0].function} has no debug info. {_HOW_TO_GET_LINES}")
            found = self._in_gdb("variables", tid, frames[0].native, arguments=arguments)
        elif self._process.state is State.PYTHON_STOP:
            found = self._ask("locals", tid, frames)
        else:
            return (
                self._inspector.interpreter().locals(frames[0].python)
                if frames and frames[0].python
                else []
            )
        decoded = ((name, self._inspector.decode(description)) for name, description in found)
        return [(name, self._filled_in(name, value, frames)) for name, value in decoded]

    def globals(self, tid: int, index: int) -> list[tuple[str, Value]]:
        frames = self._frames_from(tid, index)
        if self._process.state is State.PYTHON_STOP:
            found = self._ask("globals", tid, frames)
            return [(name, self._inspector.decode(each)) for name, each in found]
        python = frames[0].python if frames else None
        return self._inspector.interpreter().globals(python) if python else []

    def members(self, inside: Inside, start: int, stop: int) -> list[Member]:
        process = self._process
        page: dict[str, Any] = {"key": inside.key, "start": start, "stop": stop}
        if not inside.is_python:
            with process.native.held():
                found = process.native.debugger.request("members", interruptible=True, **page)
        elif process.state is State.PYTHON_STOP:
            found = process.python_stops.ask("members", **page)
        else:
            return self._inspector.interpreter().members(inside.key, start, stop)
        return [Member(name, self._inspector.decode(each), suffix) for name, each, suffix in found]

    def arguments(self, call: Call) -> list[tuple[str, Value]]:
        found = self._process.placement.watcher.reader.arguments(call)
        return [(name, show(value)) for name, value in found.items()]

    def completions(self, tid: int, index: int, path: list[str]) -> list[str]:
        """What can follow a dotted path, or start an expression."""
        with contextlib.suppress(TorchdbgError):
            frames = self._frames_from(tid, index)
            names = [] if path else self._native_names(tid, frames)
            if self._process.state is State.PYTHON_STOP:
                return [*names, *self._ask("complete", tid, frames, path=path)]
            if frames and frames[0].call and not path:
                names += [name for name, _ in self.arguments(frames[0].call)]
            for frame in () if path else frames:
                if frame.python and not frame.fold:
                    names += self._inspector.interpreter().names(frame.python)
            return names
        return []


_HOW_TO_GET_LINES = "A breakpoint on a line of its file (`break FILE.cpp:LINE`) adds it."


def _explain(problem: str, expression: str, frames: tuple[Frame, ...]) -> str:
    unknown = re.match(r'No symbol "(.*)" in current context|No symbol table', problem)
    if unknown:
        name = unknown[1] or expression.strip()
        text = f"there is no variable {name} in this frame or in the Python frames that called it."
        lacks_lines = frames and not frames[0].is_python and frames[0].line is None
        return (
            f"{text} This function has no debug info. {_HOW_TO_GET_LINES}" if lacks_lines else text
        )
    if re.search("may-call-functions|may be inlined|find method|find function", problem):
        return (
            "that would call a function in the stopped process, which can deadlock it. "
            "`help print` lists what is read from memory."
        )
    return problem
