"""Requests that begin and end a session."""

import contextlib
import difflib
import os
from collections.abc import Iterator
from pathlib import Path

from torchdbg.dap.adapter import Adapter, Client
from torchdbg.dap.arguments import Arguments, check_text
from torchdbg.dap.registry import CAPABILITIES, request
from torchdbg.dap.streams import ConsoleStreams, ScriptStreams, TerminalStreams
from torchdbg.dap.wire import Message
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process import finder, ptrace
from torchdbg.process.core_file import Core
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Script
from torchdbg.session import cores
from torchdbg.session.narrowing import Narrowing

_TERMINALS = {"integratedTerminal": "integrated", "externalTerminal": "external"}
_CONSOLES = (*_TERMINALS, "internalConsole")


@request("initialize")
def _initialize(adapter: Adapter, arguments: Arguments) -> Message:
    if adapter.client:
        raise UsageError("initialize has come already")
    if arguments.get("pathFormat", str) not in (None, "path"):
        raise UsageError('torchdbg takes paths, not URIs: "pathFormat" must be "path"')
    adapter.progress.is_supported = bool(arguments.get("supportsProgressReporting", bool))
    adapter.client = Client(
        first_line=int(arguments.get("linesStartAt1", bool) is not False),
        first_column=int(arguments.get("columnsStartAt1", bool) is not False),
        has_terminal=bool(arguments.get("supportsRunInTerminalRequest", bool)),
        takes_invalidation=bool(arguments.get("supportsInvalidatedEvent", bool)),
    )
    return CAPABILITIES


@contextlib.contextmanager
def _beginning(adapter: Adapter, arguments: Arguments) -> Iterator[None]:
    """If it fails, all is as it was, and the editor may try again."""
    if adapter.has_begun:
        raise UsageError("this adapter has had its process. Start another for the next.")
    adapter.stops_on_entry = bool(arguments.get("stopOnEntry", bool))
    optimised = bool(arguments.get("optimised", bool))
    skip_libraries = arguments.get("skipLibraries", bool) is not False
    folder, environment = os.getcwd(), dict(os.environ)
    try:
        yield
    except BaseException:
        adapter.close()
        adapter.ending = None
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        raise
    adapter.has_begun = True
    session = adapter.session
    session.context.lines.optimised = optimised
    session.settings.skip_libraries = skip_libraries
    session.update_breakpoints()


@request("launch", is_shown=True)
def _launch(adapter: Adapter, arguments: Arguments) -> None:
    with _beginning(adapter, arguments):
        script, changes = _script(arguments), _environment_changes(arguments)
        narrowing = Narrowing(arguments.numbers("rank"), arguments.numbers("worker"))
        _enter(arguments.get("cwd", str))
        _check(script)
        streams = adapter.streams = _streams(adapter, arguments, script)
        # As at the prompt, our folder and environment are the script's.
        for name, value in (streams.environment | changes).items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        session = adapter.open(_interpreter(arguments))
        session.settings.narrowing = narrowing
        streams.follow(session, lambda: _on_hang_up(adapter))
        use_gdb = not arguments.get("noDebug", bool)
        session.launch(script, streams.streams, _source(arguments), use_gdb)
        if not use_gdb:
            session.stop_admitting_tracers()
            session.release()


def _on_hang_up(adapter: Adapter) -> None:
    """Left alone, the script would run on unseen, and fail at its next print."""
    adapter.say("The script's terminal was closed, which ends the script.")
    adapter.end()


@request("attach", is_shown=True)
def _attach(adapter: Adapter, arguments: Arguments) -> None:
    if core_file := arguments.get("coreFile", str):
        _open_core(adapter, arguments, core_file)
        return
    with _beginning(adapter, arguments):
        wanted = arguments.all.get("processId")
        if type(wanted) not in (int, str) or not wanted:
            raise UsageError('give "processId": a pid, or the name of a running script')
        _enter(arguments.get("cwd", str))
        pid = finder.find_process(check_text("processId", str(wanted)), '"processId"')
        if obstacle := ptrace.obstacle(pid):
            raise TorchdbgError(obstacle)
        is_named = arguments.get("python", str)
        session = adapter.open(_interpreter(arguments) if is_named else finder.interpreter_of(pid))
        session.attach(pid, _source(arguments))
        adapter.say(
            f"attached to pid {pid}: {finder.command_line(pid)}\n"
            "torchdbg did not start it, so it can stop in C++ only. Python's values are readable."
        )


def _open_core(adapter: Adapter, arguments: Arguments, name: str) -> None:
    with _beginning(adapter, arguments), contextlib.ExitStack() as on_failure:
        _enter(arguments.get("cwd", str))
        core = on_failure.enter_context(contextlib.closing(Core(Path(name).expanduser())))
        chosen = _interpreter(arguments) if arguments.get("python", str) else None
        session = adapter.open(cores.interpreter_of(core, chosen))
        adapter.say(
            "\n".join([*core.problems(), cores.open_core(session, core, _source(arguments))])
        )
        adapter.stops_on_entry = True
        on_failure.pop_all()


def _script(arguments: Arguments) -> Script:
    program, module = arguments.get("program", str), arguments.get("module", str)
    if bool(program) == bool(module):
        raise UsageError('give either "program", a script, or "module", as for `python -m`')
    name = module or os.path.expanduser(program or "")
    return Script(name, arguments.strings("args"), is_module=bool(module))


def _check(script: Script) -> None:
    if not script.is_module and not os.path.exists(script.name):
        raise UsageError(f'there is no script {script.name}. Correct "program" or "cwd".')
    # "${file}" is whatever is open, and after a step that is often C++.
    if script.name.endswith((".cpp", ".h", ".cu", ".json", ".md")):
        raise UsageError(
            f'{script.name} is not a Python script. Open the one to run, or name it as "program".'
        )


def _environment_changes(arguments: Arguments) -> dict[str, str | None]:
    changes = Arguments(arguments.get("env", dict))
    for name in changes.all:
        if not check_text("env", name) or "=" in name:
            raise UsageError(f'{name!r} in "env" is not the name of a variable')
    return {name: changes.get(name, str) for name in changes.all}


def _enter(folder: str | None) -> None:
    try:
        os.chdir(os.path.expanduser(folder or "."))
    except OSError as error:
        raise UsageError(f'cannot enter {folder}: {error.strerror}. Correct "cwd".') from error
    os.environ["PWD"] = os.getcwd()


def _streams(adapter: Adapter, arguments: Arguments, script: Script) -> ScriptStreams:
    console = arguments.get("console", str) or _CONSOLES[0]
    if console not in _CONSOLES:
        (closest,) = difflib.get_close_matches(console, _CONSOLES, 1, 0)
        raise UsageError(f'"console" cannot be {console}. Did you mean {closest}?')
    if console in _TERMINALS and adapter.client and adapter.client.has_terminal:
        title = f"torchdbg: {Path(script.name).name}"
        return TerminalStreams(adapter.connection, _TERMINALS[console], title)
    return ConsoleStreams(adapter.connection)


def _interpreter(arguments: Arguments) -> Interpreter:
    name = arguments.get("python", str)
    try:
        return Interpreter.choose(os.path.expanduser(name) if name else None)
    except UsageError as error:
        raise UsageError(f'there is no interpreter {name}. Correct "python".') from error


def _source(arguments: Arguments) -> Path | None:
    name = arguments.get("source", str)
    return Path(name).expanduser().absolute() if name else None


@request("terminate", supportsTerminateRequest=True)
def _terminate(adapter: Adapter, _: Arguments) -> None:
    adapter.end()


@request("disconnect")
def _disconnect(adapter: Adapter, _: Arguments) -> None:
    adapter.is_done = True
    adapter.close()


@request("cancel", supportsCancelRequest=True)
def _cancel(adapter: Adapter, arguments: Arguments) -> None:
    """The main thread's own work was told as the request arrived."""
    if work := arguments.get("progressId", str):
        adapter.breakpoints.cancel_compile(work)
