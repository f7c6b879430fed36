"""Finding the running Python process that a pid or a script's name means."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePath

import psutil

from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process.interpreter import Interpreter


@dataclass(frozen=True)
class _Seen:
    pid: int
    parent: int
    command: tuple[str, ...]
    is_python: bool


def find_process(wanted: str, asker: str = "--pid") -> int:
    table = _process_table()
    if wanted.isdecimal():
        pid = int(wanted)
        if pid not in table:
            raise TorchdbgError(f"there is no running process with pid {pid}")
        if table[pid].is_python and not _is_helper(table[pid]):
            return pid
        # A shell or launcher stands for the one script below it.
        below = [each for each in table.values() if pid in _ancestors(each, table)]
        candidates = _scripts(below, table) or [table[pid]]
    else:
        named = [each for each in table.values() if _mentions(each.command, wanted)]
        candidates = _scripts(named, table)
        if not candidates:
            raise TorchdbgError(
                f"no Python process is running {wanted}. `torchdbg attach {wanted}` would start it."
            )
    if len(candidates) > 1:
        rows = "".join(f"\n  {each.pid}  {' '.join(each.command)[:200]}" for each in candidates)
        raise UsageError(f"{wanted} could mean several processes. Give {asker} one of:{rows}")
    return candidates[0].pid


def command_line(pid: int) -> str:
    try:
        return " ".join(psutil.Process(pid).cmdline())
    except psutil.Error:
        return "?"


def interpreter_of(pid: int) -> Interpreter:
    """The interpreter as the process was started with it, so that it finds the same packages."""
    try:
        process = psutil.Process(pid)
        environment, executable = process.environ(), Path(process.exe())
        started_as = [*process.cmdline(), ""][0]
        if os.sep in started_as:
            named: str | None = os.path.join(process.cwd(), started_as)
        else:
            named = shutil.which(started_as, path=environment.get("PATH"))
        user, group = process.uids().real, process.gids().real
    except psutil.Error as error:
        raise TorchdbgError(f"cannot inspect pid {pid}: {error}") from error
    # /proc gives the file behind the links, which knows nothing of a virtual environment.
    path = Path(named) if named and Path(named).resolve() == executable else executable
    # If torchdbg started it, a helper must not call home as one of its children.
    environment.pop("TORCHDBG_PYTHON", None)
    environment.pop("TORCHDBG_LAUNCHER", None)
    return Interpreter(path, environment, (user, group) if user != os.geteuid() else None)


def _process_table() -> dict[int, _Seen]:
    table = {}
    for process in psutil.process_iter(["ppid", "cmdline", "exe"]):
        command = tuple(process.info["cmdline"] or ())
        program = process.info["exe"] or (command[0] if command else "")
        is_python = PurePath(program).name.startswith("python")
        table[process.pid] = _Seen(process.pid, process.info["ppid"] or 0, command, is_python)
    return table


def _ancestors(process: _Seen, table: dict[int, _Seen]) -> list[int]:
    found: list[int] = []
    while process.parent in table and process.parent not in found:
        found.append(process.parent)
        process = table[process.parent]
    return found


def _mentions(command: tuple[str, ...], name: str) -> bool:
    parts = PurePath(name).parts
    for argument in command[1:]:
        theirs = PurePath(argument).parts
        shared = min(len(parts), len(theirs))
        if shared and parts[-shared:] == theirs[-shared:]:
            return True
    return False


def _is_helper(process: _Seen) -> bool:
    """Python programs that only start or serve the script."""
    for argument in process.command[1:4]:
        path = PurePath(argument.replace("debugpy.", "debugpy/"))
        is_debugpy = "debugpy" in path.parts and path.name in ("launcher", "adapter")
        if is_debugpy or path.name == "torchdbg" or path.match("torchdbg/process/guardian.py"):
            return True
    return False


def _scripts(among: list[_Seen], table: dict[int, _Seen]) -> list[_Seen]:
    """Leave out shells, wrappers and forked workers."""
    own = table[os.getpid()]
    ours = {own.pid, *_ancestors(own, table)}
    found = [each for each in among if each.is_python and each.pid not in ours]
    found = [each for each in found if not _is_helper(each)]
    found = [
        each
        for each in found
        if "multiprocessing" not in "".join(each.command[1:4])
        and not (each.parent in table and table[each.parent].command == each.command)
    ]
    wrappers = {pid for each in found for pid in _ancestors(each, table)}
    return [each for each in found if each.pid not in wrappers]
