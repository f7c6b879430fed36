"""`torchdbg attach --wait`."""

import contextlib
import os
import select
import shlex
import sys
import termios
from pathlib import Path

from torchdbg import cancel, printers
from torchdbg.cli.attach import Options, launched
from torchdbg.cli.output import say
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError
from torchdbg.process.launch import Script
from torchdbg.session.handover import Handover, check_location
from torchdbg.session.locations import parse_location
from torchdbg.workspace import elevation, waiting_pid
from torchdbg.workspace.configurations import WAITING


def wait_for_debugger(script: Script, options: Options) -> int:
    locations = [parse_location(each) for each in options.locations]
    for location in locations:
        check_location(location)
    with launched(script, options, use_gdb=False) as view, contextlib.ExitStack() as stack:
        session, pid = view.session, view.session.main.pid
        session.context.lines.optimised = options.optimised
        handover = Handover(session)
        for target in map(handover.add_lines, locations):
            say(f"Set the breakpoint in your debugger too: {target.file}:{target.line}")
        if locations and sys.stdin.isatty():
            # An Enter during a long compile was not meant to start the script.
            with contextlib.suppress(termios.error):
                termios.tcflush(0, termios.TCIFLUSH)
        _offer_to_editor(stack, script, pid)
        gdb = shlex.join(["gdb", "-p", str(pid), "-ex", printers.load_command()])
        say(
            f"Any of your processes may attach to it now, as in\n  {gdb}\n"
            f"It starts when a debugger lets it continue{', or on Enter' * sys.stdin.isatty()}."
        )
        _wait(view, handover)
        with view.running():
            session.stop_admitting_tracers()
            session.release()
            session.wait()
        return view.exit_status or 0


def _offer_to_editor(stack: contextlib.ExitStack, script: Script, pid: int) -> None:
    folders = [Path.cwd()]
    if not script.is_module:
        folders += [Path(os.path.abspath(script.name)).parent, Path(script.name).resolve().parent]
    try:
        if path := waiting_pid.find(folders):
            stack.enter_context(waiting_pid.published(path, pid))
            say(f'In VS Code, start "{WAITING}": the pid is in {path}.')
    except TorchdbgError as error:
        say(f"The pid could not be given to VS Code: {error}")
    if warning := elevation.warning():
        say(warning)


def _wait(view: View, handover: Handover) -> None:
    # The kernel has no event for a tracer's arrival.
    while not (view.is_done or handover.debugger_is_in()):
        cancel.check()
        view.session.loop.run_once(0.05)
        if sys.stdin.isatty() and select.select([0], [], [], 0)[0]:
            os.read(0, 4096)
            return
