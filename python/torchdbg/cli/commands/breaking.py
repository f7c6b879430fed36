"""Commands about breakpoints."""

import dataclasses

from torchdbg.cli.commands.registry import command, number
from torchdbg.cli.output import say
from torchdbg.cli.view import View
from torchdbg.errors import UsageError
from torchdbg.render.places import short_path
from torchdbg.session.breakpoints import Breakpoint, Elements, NativeFunction, OperatorCall
from torchdbg.session.locations import parse_location


def add(view: View, text: str, temporary: bool = False) -> None:
    location = parse_location(text)
    if location.function is None and location.file is None:
        line = location.line or (view.frame.line if view.frame else None)
        if view.file is None or line is None:
            raise UsageError("there is no current line here. Give FILE:LINE or a function's name.")
        location = dataclasses.replace(location, file=view.file, line=line)
    made = view.session.add_breakpoint(location, temporary, pid=view.pid)
    say(f"{'Temporary breakpoint' if temporary else 'Breakpoint'} {made.number} at {_what(made)}")


def _what(breakpoint: Breakpoint) -> str:
    target = breakpoint.target
    if isinstance(target, NativeFunction):
        count = max(len(target.entries), 1)
        text = f"{target.name} ({count} C++ function{'s' * (count > 1)})"
        text = (
            f"{target.name} (in {target.source.name})"
            if target.source and not target.entries
            else text
        )
    elif isinstance(target, OperatorCall):
        text = f"{target.selection}{' (once the script defines it)' * target.is_pending}"
    elif isinstance(target, Elements):
        text = f"a change of {target.expression}"
    else:
        text = f"{short_path(str(target.file))}:{target.line}"
    return text + f" if {breakpoint.condition}" * bool(breakpoint.condition)


def show_all(view: View) -> None:
    for each in view.session.breakpoints.all:
        facts = [f"hit {each.hits} time{'s' * (each.hits != 1)}"] + ["temporary"] * each.temporary
        if not each.enabled:
            facts.append("disabled")
        elif not view.is_done and (waiting := view.session.main.placement.why_not_placed(each)):
            facts.append(waiting)
        say(f"{each.number:<3} {_what(each)}  ({', '.join(facts)})")
    if not view.session.breakpoints.all:
        say("There are no breakpoints.")


@command("break b", "[LOCATION] [if CONDITION]", takes="location")
def _break(view: View, text: str) -> None:
    """Stop at a line, a function or an operator.

      break aten::mul            an operator; also torch.softmax, F.linear or aten::mul.Tensor
      break SoftmaxBackward0     a node of the backward pass
      break RNN.cpp:1462         a C++ line; the file is compiled the first time
      break at::native::lstm     a C++ function, on any wheel; leading scopes are optional
      break train.py:40          a Python line, yours or torch's
      break Net.forward          a function in the script
      break 12                   a line of the current file

    A C++ breakpoint's condition may use C++ variables, or those of the Python frames above:
      break RNN.cpp:746 if input.size(0) == 1
      break at::native::lstm if epoch == 3

    An operator's may use its arguments, `shape` and `dtype` of the first tensor, `module`, `hits`:
      break aten::linear if input.shape[0] != 32 and module.startswith("decoder")
    """
    add(view, text)


@command("tbreak", "[LOCATION] [if CONDITION]", takes="location")
def _tbreak(view: View, text: str) -> None:
    """Like break, but stop only once."""
    add(view, text, temporary=True)


def _chosen(view: View, text: str) -> list[Breakpoint]:
    table = view.session.breakpoints
    return [
        table.get(number(word, "a breakpoint")) for word in dict.fromkeys(text.split())
    ] or table.all


@command("delete d clear cl", "[NUMBER]...")
def _delete(view: View, text: str) -> None:
    """Remove these breakpoints, or all of them."""
    for each in _chosen(view, text):
        view.session.breakpoints.remove(each.number)
    view.session.update_breakpoints()


def _switch(view: View, text: str, enabled: bool) -> None:
    for each in _chosen(view, text):
        each.enabled = enabled
    view.session.update_breakpoints()


@command("disable", "[NUMBER]...")
def _disable(view: View, text: str) -> None:
    """Turn these breakpoints off, or all of them."""
    _switch(view, text, enabled=False)


@command("enable", "[NUMBER]...")
def _enable(view: View, text: str) -> None:
    """Turn these breakpoints back on, or all of them."""
    _switch(view, text, enabled=True)


@command("condition", "NUMBER [CONDITION]", takes="expression")
def _condition(view: View, text: str) -> None:
    """Change a breakpoint's condition, or remove it."""
    which, _, condition = text.partition(" ")
    view.session.set_condition(number(which, "the breakpoint"), condition.strip() or None)
