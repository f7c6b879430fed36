"""`torchdbg attach`."""

import contextlib
import functools
import os
import select
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchdbg import cancel
from torchdbg.cli import commands
from torchdbg.cli.commands import breaking
from torchdbg.cli.output import say, style
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError
from torchdbg.process import finder, ptrace
from torchdbg.process.core_file import Core
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Script
from torchdbg.process.records import Records
from torchdbg.process.repeating import add_seed
from torchdbg.process.terminal import Terminal
from torchdbg.session import cores
from torchdbg.session.events import Catch
from torchdbg.session.locations import parse_location
from torchdbg.session.narrowing import Narrowing

PROMPT = "(torchdbg) "


@dataclass(frozen=True)
class Options:
    locations: tuple[str, ...]
    commands: tuple[str, ...]
    batch: bool
    source: Path | None
    python: str | None
    optimised: bool
    narrowing: Narrowing
    sample: int | None = None
    serial: bool = False
    seed: int | None = None
    nan: bool = False
    nan_at: int | None = None


def debug_script(script: Script, options: Options) -> int:
    with launched(script, options, use_gdb=True) as view:
        status, records = _drive(view, options), view.session.context.records
        was_awaited = options.sample is not None and view.exit_status is not None
        if was_awaited and records and all(e["kind"] != "sample" for e in records.new_entries()):
            say(f"--sample {options.sample}: no DataLoader loaded that index with Python code")
        return status


def _equip(options: Options, records: Records) -> None:
    if options.sample is not None:
        records.add_part("data.stopping", sample=options.sample)
    if options.serial:
        records.add_part("serial")
    if options.seed is not None:
        add_seed(records, options.seed)


def debug_process(wanted: str, options: Options) -> int:
    pid = finder.find_process(wanted)
    if obstacle := ptrace.obstacle(pid):
        raise TorchdbgError(obstacle)
    chosen = options.python
    interpreter = Interpreter.choose(chosen) if chosen else finder.interpreter_of(pid)
    with _opened(interpreter, None, options) as view:
        view.session.attach(pid, options.source)
        say(
            f"attached to pid {pid}: {finder.command_line(pid)}\n"
            "torchdbg did not start it, so it can stop in C++ only. Python's values are readable."
        )
        return _drive(view, options)


def debug_core(path: Path, options: Options) -> int:
    chosen = Interpreter.choose(options.python) if options.python else None
    with (
        contextlib.closing(Core(path)) as core,
        _opened(cores.interpreter_of(core, chosen), None, options) as view,
    ):
        for problem in core.problems():
            say(style(problem, fg="yellow"))
        say(cores.open_core(view.session, core, options.source))
        return _drive(view, options)


@contextlib.contextmanager
def _opened(
    interpreter: Interpreter, terminal: Terminal | None, options: Options
) -> Iterator[View]:
    for location in options.locations:
        parse_location(location)  # A slip should not cost a start.
    view = View(interpreter, terminal)
    view.session.loop.wake_on_signals()
    try:
        yield view
    finally:
        signal.set_wakeup_fd(-1)
        view.session.close()


@contextlib.contextmanager
def launched(script: Script, options: Options, use_gdb: bool) -> Iterator[View]:
    interpreter = Interpreter.choose(options.python)
    terminal = Terminal(script_gets_piped_input=options.batch or not use_gdb)
    with contextlib.closing(terminal), _opened(interpreter, terminal, options) as view:
        signal.signal(signal.SIGWINCH, lambda *_: terminal.copy_size())
        session = view.session
        session.equip = functools.partial(_equip, options)
        session.settings.narrowing = options.narrowing
        session.settings.catches = frozenset([Catch.UNCAUGHT] * use_gdb)
        session.launch(script, terminal.streams, options.source, use_gdb)
        torch = session.torch
        debug_info = "with" if torch.main_library.has_debug_info else "no"
        say(
            f"{script.name} is paused before its first line, pid {session.main.pid} "
            f"(torch {torch.version}, {debug_info} debug info)"
        )
        yield view


def _drive(view: View, options: Options) -> int:
    view.session.context.lines.optimised = options.optimised
    view.follow()
    if options.nan:
        view.session.settings.catches |= {Catch.NAN}
        view.session.settings.nan_at = options.nan_at
        view.session.update_breakpoints()
    for location in options.locations:
        breaking.add(view, location)
    failed = False
    for line in options.commands:
        say(style(PROMPT, bold=True), line)
        failed |= not commands.execute(view, line)
        if view.is_done and view.exit_status is None:
            break
    if options.batch and not view.is_done:
        commands.execute(view, "detach")
    elif not view.is_done:
        read = _terminal_reader(view) if os.isatty(0) and os.isatty(1) else _pipe_reader(view)
        while not view.is_done:
            cancel.take()  # A Ctrl-C that came too late for the last command is not for the next.
            typed = read()
            commands.execute(view, "quit" if typed is None else typed)
    if view.exit_status is not None and (not options.batch or view.session.settings.stops):
        say(f"pid {view.session.main.pid} ended with status {view.exit_status}")
    return 1 if failed else view.exit_status or 0


def _terminal_reader(view: View) -> Callable[[], str | None]:
    from torchdbg.cli.prompt import Prompt  # Slow to import.

    return Prompt(view, PROMPT).read


def _pipe_reader(view: View) -> Callable[[], str | None]:
    pending = b""

    def read() -> str | None:
        nonlocal pending
        loop = view.session.loop
        while b"\n" not in pending:
            cancel.check()
            if 0 not in select.select([0, loop.fileno()], [], [])[0]:
                loop.run_once(0)
                view.follow()
                if view.is_done:
                    return ""
            elif more := os.read(0, 1 << 16):
                pending += more
            elif pending:
                break
            else:
                return None
        line, _, pending = pending.partition(b"\n")
        text = line.decode(errors="replace").lstrip("\ufeff").strip()
        say(PROMPT, text)
        return text

    return read
