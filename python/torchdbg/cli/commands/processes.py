"""Listing a job's processes, and going from one to another."""

import re

from torchdbg.cli.commands.registry import command
from torchdbg.cli.output import say
from torchdbg.cli.view import View
from torchdbg.errors import UsageError
from torchdbg.render import places
from torchdbg.session.process import Process


def show_processes(view: View) -> None:
    processes = list(view.session.processes.values())
    names = [each.role or ("main" if each.is_main else "child") for each in processes]
    for name, each in zip(names, processes, strict=True):
        mark = "*" if view.stop and each.pid == view.stop.pid else " "
        stop = each.stop if each.is_stopped else None
        frame = stop.frame if stop else None
        where = f" at {places.place(frame) if frame.line else frame.function}" if frame else ""
        facts = filter(None, (each.state.value + where, stop.doing if stop else each.doing))
        say(f"{mark} pid {each.pid:<8} {name:<{max(map(len, names))}}  {', '.join(facts)}")


def _named(view: View, text: str) -> Process:
    wanted = " ".join(re.findall(r"\d+|[^\s\d]+", text.lower()))
    processes = view.session.processes.values()
    found = [
        each
        for each in processes
        if wanted in (str(each.pid), f"pid {each.pid}", each.role, "main" * each.is_main)
    ] or [each for each in processes if each.role.endswith(f" {wanted}") and " " in wanted]
    if not found:
        raise UsageError(f"{text} is not part of this session. `process` lists those that are.")
    # Two loaders each have a worker 0.
    found = [each for each in found if each.is_stopped] or found
    if len(found) > 1:
        choices = ", ".join(f"{each.pid} ({each.label})" for each in found)
        raise UsageError(f"{text} could mean several. Give one of the pids: {choices}.")
    return found[0]


@command("process", "[PID|LABEL]", takes=("main", "rank", "worker"))
def _process(view: View, text: str) -> None:
    """List the script's Python processes, or stop one and select it.

      process worker 2      also `process rank 1`, `process rank 1 worker 2` or `process main`

    Each process stops by itself. `continue` resumes all the stops that you have been shown.
    """
    if not text:
        show_processes(view)
        return
    process = _named(view, text)
    if not process.is_stopped:
        process.interrupt()
    view.show_stop(process.stop, anew=True)
