"""Commands that move around the stopped process: frames, threads and source."""

import contextlib

from torchdbg.cli import render_stack, where
from torchdbg.cli.commands.registry import command, number
from torchdbg.cli.output import say
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.render import places
from torchdbg.session.locations import parse_location
from torchdbg.stack.frames import Frame, Stack
from torchdbg.symbols.operators import operator_of

_LISTED_LINES = 11


@command("where w", "[OPERATOR]", takes="location")
def _where(view: View, text: str) -> None:
    """Show an operator's schema, kernels and derivative. With no operator, it is `bt`."""
    if all(word == "-a" or word.isdecimal() for word in text.split()):
        _backtrace(view, text)
    else:
        context = view.session.context
        where.show(text, context.catalog, context.lines.workshop)


@command("bt backtrace", "[-a] [COUNT]", takes=("-a",))
def _backtrace(view: View, text: str) -> None:
    """Show Python and C++ frames in one stack, newest first.

    Frames that only pass a call along are folded; -a shows them, and `frame 1.2` selects one.
    """
    words = text.split()
    count = number(" ".join(word for word in words if word != "-a"), "the count", 0)
    stack = view.stack
    if not stack.frames:
        say("The script has not started. `step` goes to its first line.")
    labels = render_stack.labels(stack)
    if count and str(count) in labels:
        stack = Stack(stack.frames[: labels.index(str(count))], ("there are more frames",))

    def operator(function: str) -> str | None:
        with contextlib.suppress(TorchdbgError):
            if function.startswith("at::_ops::"):
                return operator_of(view.session.torch.include, function)
        return None

    for line in render_stack.stack_lines(stack, "-a" in words, operator):
        say(*line)


@command("frame f", "[NUMBER]")
def _frame(view: View, label: str) -> None:
    """Select a frame by its number in `bt`, or show the selected one."""
    labels = render_stack.labels(view.stack)
    if label:
        if label.removeprefix("#") not in labels:
            raise UsageError(f"there is no frame {label}. `bt` lists them.")
        view.select(view.tid, labels.index(label.removeprefix("#")))
    view.show_frame()


def _move(view: View, count: int, older: bool) -> None:
    labels = render_stack.labels(view.stack)
    unfolded = [index for index, label in enumerate(labels) if "." not in label]
    ahead = [index for index in unfolded if index > view.index]
    ahead = ahead if older else [index for index in reversed(unfolded) if index < view.index]
    if not ahead:
        raise TorchdbgError(f"this is the {'oldest' if older else 'newest'} frame")
    view.select(view.tid, [view.index, *ahead][min(count, len(ahead))])
    view.show_frame()


@command("up", "[COUNT]", repeats=True)
def _up(view: View, count: str) -> None:
    """Select the caller."""
    _move(view, number(count, "the count", 1), older=True)


@command("down", "[COUNT]", repeats=True)
def _down(view: View, count: str) -> None:
    """Select the frame that this one called."""
    _move(view, number(count, "the count", 1), older=False)


@command("list l", "[[FILE:]LINE[,LAST]]", takes="location", repeats=True)
def _list(view: View, text: str) -> None:
    """Show source around the selected frame or a line. Again, it goes on from there."""
    session = view.session
    start, comma, end = text.rpartition(",")
    has_end = bool(comma) and end.strip().isdecimal()
    location = parse_location(start if has_end else text.removesuffix("."))
    if location.function or location.condition:
        raise UsageError("list takes LINE, FILE:LINE or FIRST,LAST")
    if not text and view.listing:
        file, first = view.listing
    else:
        chosen = session.resolver.find_file(location.file, view.pid) if location.file else view.file
        if chosen is None:
            raise TorchdbgError("this frame has no source. `up` selects its caller.")
        file = str(chosen)
        line = location.line or (view.frame.line if view.frame else None) or 1
        first = line if has_end else max(line - _LISTED_LINES // 2, 1)
    last = int(end) if has_end else first + _LISTED_LINES - 1
    view.show_source(file, first, last)
    view.listing = file, last + 1


def _dullness(frame: Frame) -> tuple[bool, bool, bool]:
    in_libc = frame.library is not None and frame.library.name.startswith("libc.so")
    return bool(frame.fold), frame.line is None, in_libc


def show_threads(view: View) -> None:
    inspector = view.process.inspector
    for thread in inspector.threads():
        frames = inspector.stack(thread.tid).frames
        # An idle thread is always somewhere in libc. What it belongs to is further out.
        frame = min(frames, key=_dullness, default=None)
        where = f"{frame.function}  {places.place(frame)}" if frame else "not started"
        mark = "*" if thread.tid == view.tid else " "
        say(f"{mark} {thread.number:<3} tid {thread.tid:<8} {thread.name:<16} {where}")


@command("thread t", "[NUMBER]")
def _thread(view: View, text: str) -> None:
    """List the threads, or select one."""
    if not text:
        show_threads(view)
        return
    wanted = number(text, "the thread")
    threads = view.process.inspector.threads()
    thread = next((each for each in threads if wanted in (each.number, each.tid)), None)
    if thread is None:
        raise UsageError(f"there is no thread {wanted}. `thread` lists them.")
    view.select(thread.tid)
    view.show_frame()
    if not view.process.holds(thread.tid):
        say("This thread is still running, so each command sees its frames as they are by then.")
