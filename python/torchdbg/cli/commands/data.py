"""Commands that show values."""

import re
from pathlib import Path

from torchdbg.cli.commands.registry import command, number
from torchdbg.cli.output import say
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.render.values import ValueRenderer
from torchdbg.values.model import Tensor


@command("print p pp", "[/av] EXPRESSION", takes="expression")
def _print(view: View, text: str) -> None:
    """Show a value. A tensor is one line: dtype, shape, device, range, and NaN and inf counts.

      p x[0, :4]     a slice; one with up to 32 elements shows them
      p/a x          all values, with all their digits
      p/v x          also strides, storage offset and grad state

    In a Python stop any expression works. In a C++ stop everything is read from memory:
      C++      variables, members and arithmetic; a list's [i] and size(); an optional's value();
               a tensor's sizes(), size(d), strides(), dim(), numel(), defined() and item()
      Python   the callers' locals and globals, with their attributes and items
    """
    match = re.fullmatch(r"(?:/(\w*))?\s*(.*)", text, re.DOTALL)
    assert match is not None
    flags, expression = match[1] or "", match[2]
    if not expression or not set(flags) <= set("av"):
        raise UsageError("use `p EXPRESSION`, `p/a` for all values or `p/v` for details")
    view.show_result(view.evaluate(expression), flags=flags)


@command("save", "EXPRESSION FILE", takes="expression")
def _save(view: View, text: str) -> None:
    """Write a tensor to a .npy file. Quote a file name that has spaces."""
    from torchdbg.values.arrays import save  # numpy is slow to import.

    match = re.fullmatch(r"""(.+?)\s+(?:"([^"]+)"|'([^']+)'|([^\s"']*[^\s"'\])]))""", text)
    if match is None:
        raise UsageError("use `save EXPRESSION FILE`, as in `save x out.npy`")
    path = Path(match[2] or match[3] or match[4]).expanduser()
    if path.suffix != ".npy":
        raise UsageError(f"the file's name must end in .npy, and {path} does not")
    tensor = view.evaluate(match[1]).value
    if not isinstance(tensor, Tensor):
        shown = ValueRenderer(view.process.read).nested(tensor)[0]
        raise TorchdbgError(f"{match[1]} is not a dense tensor in main memory, but {shown[:200]}")
    dtype = save(view.process.read, tensor, path)
    change = f", as {dtype}" * (dtype != tensor.dtype)
    say(f"saved {tensor.dtype} {list(tensor.shape)} to {path}{change}")


@command("display", "[EXPRESSION]", takes="expression")
def _display(view: View, expression: str) -> None:
    """Print an expression at every stop where it has a value."""
    if expression:
        key = max(view.displays, default=0) + 1
        view.displays[key] = expression
        view.show_displays(only=key)
    else:
        view.show_displays()


@command("undisplay", "[NUMBER]")
def _undisplay(view: View, text: str) -> None:
    """Stop displaying one expression, or all of them."""
    if not text:
        view.displays.clear()
    elif view.displays.pop(number(text, "the display"), None) is None:
        raise UsageError(f"there is no display {text}. `info display` lists them.")


@command("!", "STATEMENT", takes="expression")
def _execute(view: View, statement: str) -> None:
    """Run a Python statement in the selected frame, in a Python stop: `!lr = 0.1`."""
    with view.running():
        view.process.values.execute(statement, view.tid, view.index)


def show_variables(view: View, arguments: bool) -> None:
    variables = view.process.values.variables(view.tid, view.index, arguments)
    renderer = ValueRenderer(view.process.read)
    for name, value in variables:
        say(f"{name} = ", "\n".join(renderer.nested(value)))
    if not variables:
        say("There are none.")
