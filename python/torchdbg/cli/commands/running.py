"""Commands that let the process run."""

from torchdbg.cli.commands.registry import command, number
from torchdbg.cli.output import say
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError
from torchdbg.process.core_file import Dumped
from torchdbg.session.events import Reason


@command("continue c cont run r", repeats=True)
def _continue(view: View, _: str) -> None:
    """Run to the next stop. Ctrl-C interrupts.

    If another process has stopped meanwhile, that is the next stop.
    """
    if view.is_done:
        raise TorchdbgError("the process has ended")
    with view.running():
        view.stops.resume_seen()
        view.stops.resume_withdrawn()
        view.session.wait(view.session.processes.get(view.pid))


def _step(view: View, mode: str, count: int = 1) -> None:
    for _ in range(count):
        process = view.process
        with view.running():
            process.step(mode, view.tid, view.frame)
            view.await_step(process)
        view.follow()
        if view.is_done or view.stop is None or view.stop.reason is not Reason.STEP:
            break
        if view.stop.pid != process.pid:
            break


@command("next n", "[COUNT]", repeats=True)
def _next(view: View, count: str) -> None:
    """Run to the next line of the selected frame, or of its caller.

    From the end of a C++ function, or from one with no lines, that is the next Python line.
    """
    _step(view, "over", number(count, "the count", 1))


@command("step s", "[COUNT]", repeats=True)
def _step_in(view: View, count: str) -> None:
    """Run to the next line, entering a function that is called on the way.

    In Python it enters your own code, and else the implementation of the line's next operator;
    `set skip-libraries off` adds the Python of torch and the rest. In C++ it enters functions,
    operators and per-CPU kernels, but not the dispatcher or the inline helpers in headers.
    A file is compiled when it is first entered; Ctrl-C then stops at the entry, without lines.
    """
    _step(view, "into", number(count, "the count", 1))


@command("finish fin return", repeats=True)
def _finish(view: View, _: str) -> None:
    """Run until the selected frame returns, and show its result."""
    _step(view, "out")


@command("until u unt", "[LINE]", repeats=True)
def _until(view: View, line: str) -> None:
    """Run to a later line of the selected frame, as at the end of a loop; or to LINE."""
    wanted = number(line, "the line", 0)
    start, pid = view.frame, view.pid
    while True:
        _step(view, "until")
        frame, stop = (None, None) if view.is_done else (view.frame, view.stop)
        if not (start and frame and stop and stop.reason is Reason.STEP and stop.pid == pid):
            return
        if frame.function != start.function or (frame.line or wanted) >= wanted:
            return


@command("detach")
def _detach(view: View, _: str) -> None:
    """Remove every breakpoint and let the process run on.

    For a script that torchdbg started, it stays to show the output and pass on the exit status.
    """
    if view.is_done:
        raise TorchdbgError("the process has ended")
    with view.running():
        view.session.release()
        if view.session.was_launched:
            view.session.wait()
        elif not isinstance(view.session.main.pid, Dumped):
            say(f"detached from pid {view.session.main.pid}")
    view.is_done = True


@command("quit q exit")
def _quit(view: View, _: str) -> None:
    """End the script that torchdbg started, with its children; or detach from a --pid process."""
    if not view.session.was_launched and not view.is_done:
        _detach(view, "")
    view.is_done = True
