"""What the user is told at a stop."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchdbg.cli.output import say, style
from torchdbg.cli.render_source import source_lines
from torchdbg.errors import TorchdbgError
from torchdbg.operators.calls import Call, Place
from torchdbg.operators.wire import Scope
from torchdbg.render import places
from torchdbg.render.calls import call_chain, change_text, signature
from torchdbg.render.places import place_text
from torchdbg.render.values import ValueRenderer
from torchdbg.session.events import Catch, Raised, Reason, Stopped
from torchdbg.stack.frames import Frame

if TYPE_CHECKING:
    from torchdbg.cli.view import View

_HEADLINES = {
    Reason.ATTACH: "Stopped in ",
    Reason.CALL: "Stopped by breakpoint() in ",
    Reason.INTERRUPT: "Interrupted in ",
    Reason.SAMPLE: "Stopped for --sample in ",
}


class Announcement:
    def __init__(self, view: View, stop: Stopped, frame: Frame, has_switched: bool) -> None:
        self._view = view
        self._has_switched = has_switched
        self._stop = stop
        self._frame = frame
        self._is_step = stop.reason is Reason.STEP
        # Then the innermost call's place is a forward line, not its caller's.
        origins = [c for c in stop.calls if c.is_from_python or c.scope is Scope.BACKWARD]
        self._in_backward = bool(origins) and not origins[-1].is_from_python

    def show(self, is_new_function: bool) -> None:
        stop, frame = self._stop, self._frame
        if stop.changes:
            self._changes()
        elif frame.is_operator:
            self._operator(stop.calls[-1])
        else:
            self._function(is_new_function or bool(stop.returned or stop.entered))
        if not self._is_step or stop.entered:
            self._forward()
        if self._is_step and stop.detail:
            say(style(stop.detail, dim=True))
        if stop.raised and stop.raised.catch is Catch.NAN:
            say(style(stop.raised.message, fg="yellow"))
        elif stop.raised:
            self._exception(stop.raised)
        if stop.returned:
            self._view.show_value(stop.returned.value, "Returned: ")
            if stop.returned.operator:
                say(style(f"(the result of {stop.returned.operator})", dim=True))

    def _headline(self) -> str:
        stop = self._stop
        process = self._view.process
        is_plain = process.is_main and not (process.role or stop.doing or self._has_switched)
        whose = "" if is_plain else f"[{', '.join(filter(None, (process.label, stop.doing)))}] "
        if stop.raised and stop.raised.catch is Catch.NAN:
            return f"{whose}Stopped for {stop.raised.type} in "
        if stop.raised:
            return f"{whose}Uncaught {stop.raised.type} in "
        if stop.reason is Reason.BREAKPOINT:
            numbers = " and ".join(map(str, stop.breakpoints)) or "set in gdb"
            return f"{whose}Breakpoint {numbers}, "
        if stop.reason is Reason.SIGNAL:
            return f"{whose}Stopped by {stop.detail} in "
        return whose + _HEADLINES.get(stop.reason, "")

    def _function(self, is_new: bool) -> None:
        stop, frame, view = self._stop, self._frame, self._view
        if stop.entered and frame.line:
            arguments = view.process.values.arguments(stop.entered)
            say(style(signature(stop.entered.title, arguments), dim=True))
        if is_new or not self._is_step:
            say(self._headline(), style(frame.function, bold=True), _where(frame))
        if stop.reason in (Reason.CALL, Reason.SAMPLE) and stop.detail:
            say(stop.detail)
        if view.index:
            view.show_frame()
        elif frame.call and frame.line is None and not stop.returned:
            say(style(f"in {frame.call.title}, with", dim=True))
            self._arguments(frame.call)
        else:
            show_line(frame.file, frame.line)

    @staticmethod
    def _exception(raised: Raised) -> None:
        say(f"{raised.type}: {raised.message}".removesuffix(": "))
        fate = "hands it to the parent, which may catch it" if raised.is_passed else "lets it go on"
        say(style(f"These frames have ended, and can be looked into. `continue` {fate}.", dim=True))

    def _operator(self, call: Call) -> None:
        has_ended = self._is_step and self._stop.entered is None
        place = None if self._in_backward else call.place
        chain = style(call_chain(self._stop.calls) or call.title, bold=True)
        caller = f", called at {place_text(place)}" if place else ""
        say(self._headline(), "At the end of " * has_ended, chain, caller)
        if place:
            show_line(place.file, place.line)
        if not has_ended:
            self._arguments(call)

    def _arguments(self, call: Call) -> None:
        process = self._view.process
        for name, value in process.values.arguments(call):
            say(f"  {name} = ", "\n  ".join(ValueRenderer(process.read).nested(value)))

    def _forward(self) -> None:
        for node in [each for each in self._stop.calls if each.is_node][-1:]:
            if node.place:
                say(f"{node.name} was made in the forward pass at {place_text(node.place)}")
                show_line(node.place.file, node.place.line)
            elif not node.name.endswith(("AccumulateGrad", "GraphRoot")):
                text = (
                    f"The line that made {node.name} is known only if a breakpoint was set by then."
                )
                say(style(text, dim=True))

    def _changes(self) -> None:
        stop, frame, stack = self._stop, self._frame, self._view.stack
        for change in stop.changes:
            say(f"Watch {change.number}: {change_text(change)}")
        if others := set(stop.breakpoints) - {each.number for each in stop.changes}:
            say(f"Breakpoint {' and '.join(map(str, sorted(others)))} is hit here too.")
        chain = call_chain(stop.calls)
        if all(each.is_caught for each in stop.changes):
            # An optimised kernel does its writing in a loop that has a helper's name.
            kernels = (each for each in stack.frames if each.function.startswith("at::native::"))
            writer = frame if frame.line or frame.is_operator else next(kernels, frame)
            function = "" if writer.is_operator else f"{writer.function}{_where(writer)}"
            say("Written by ", style(", in ".join(filter(None, (chain, function))), bold=True))
            show_line(frame.file, frame.line)
        else:
            say("It was written outside every operator, as by NumPy, some time before ", chain)
        place = stop.calls[-1].place if stop.calls else None
        caller = None if place else stack.first_python()
        if caller and caller.file and caller.line:
            place = Place(caller.file, caller.line, caller.function)
        if place and not self._in_backward:
            say(f"called at {place_text(place)}")
            show_line(place.file, place.line)


def show_line(file: str | None, line: int | None) -> None:
    if file and line and not file.startswith("<"):
        try:
            say(*next(source_lines(file, line, line)))
        except TorchdbgError as problem:
            say(style(f"({problem})", dim=True))


def _where(frame: Frame) -> str:
    return f" at {places.place(frame)}" if frame.file else f" ({places.place(frame)})"
