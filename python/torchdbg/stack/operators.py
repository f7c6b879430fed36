"""Operators' calls among a stack's frames."""

from collections.abc import Sequence
from dataclasses import replace

from torchdbg.operators.calls import Call
from torchdbg.operators.wire import Scope
from torchdbg.stack.frames import Frame


def with_calls(frames: Sequence[Frame], calls: Sequence[Call], at_watcher: bool) -> list[Frame]:
    """Tell each frame its call. If the watcher has stopped, that call takes its frames' place."""
    worth_naming = [each for each in calls if each.scope is Scope.OPERATOR or each.is_node]
    told = []
    for frame in frames:
        top = frame.native and (frame.native.base or frame.native.sp)
        around = [each for each in worth_naming if top and top <= each.stack_address]
        told.append(replace(frame, call=around[-1]) if around else frame)
    if not (at_watcher and calls and frames):
        return told
    call = calls[-1]
    itself = Frame(call.title, False, native=frames[0].native, call=call, is_operator=True)
    older = (each for each in told[1:] if each.native and each.native.base > call.stack_address)
    return [itself, *older]
