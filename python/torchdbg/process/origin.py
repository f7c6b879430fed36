"""How a process that we did not start was started, whether it is running or a core file."""

import filecmp
import os
import re
from pathlib import Path

import psutil

from torchdbg.errors import TorchdbgError
from torchdbg.process import finder
from torchdbg.process.core_file import Dumped
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.memory import Modules


def start_of(pid: int) -> tuple[list[str], dict[str, str]]:
    """Its arguments and its environment, as far as we may see them."""
    if isinstance(pid, Dumped):
        return pid.core.start
    try:
        known = psutil.Process(pid).as_dict(["cmdline", "name", "environ"])
    except psutil.Error:
        return [], {}
    return known["cmdline"] or [known["name"] or "?"], known["environ"] or {}


def require_our_files(pid: int) -> None:
    """In another container, the paths of its libraries mean other files than they do here."""
    if not isinstance(pid, Dumped) and (program := Modules(pid).program) and not program.is_stale:
        try:
            is_ours = program.path.samefile(f"/proc/{pid}/exe")
        except OSError as error:
            is_ours = error.filename != str(program.path)
        if not is_ours:
            raise TorchdbgError(
                "it has other files than we see, as in a container. Run torchdbg in there."
            )


def interpreter_for(pid: int, chosen: Interpreter | None) -> Interpreter:
    """The one to learn the process's layouts from. `chosen` is the user's --python."""
    modules = Modules(pid)
    program = modules.program
    # Another program that has Python inside must not be run as if it were Python.
    is_python = program and not program.is_stale and program.path.name.startswith("python")
    if program and is_python:
        # A tree may have several Pythons, and a wrong one's layouts would give nonsense.
        if chosen and filecmp.cmp(chosen.path, program.path, shallow=False):
            return chosen
        return _dumped(pid, program.path) if isinstance(pid, Dumped) else finder.interpreter_of(pid)
    if chosen:
        return chosen
    for library in modules.named("libpython"):
        version = re.match(r"lib(python[\d.]*\d\w*)\.so", library.path.name)
        beside = library.path.parent.parent / "bin" / version[1] if version else None
        if beside and beside.is_file():
            return _dumped(pid, beside) if isinstance(pid, Dumped) else _like(pid, beside)
    raise TorchdbgError("its interpreter is not known. Name one of the same build with --python.")


def _like(pid: int, path: Path) -> Interpreter:
    own = finder.interpreter_of(pid)
    return Interpreter(path, own.environment, own.owner)


def _dumped(pid: Dumped, program: Path) -> Interpreter:
    """It runs in our environment: a file from elsewhere does not get to set LD_PRELOAD."""
    arguments, environment = pid.core.start
    # A virtual environment is known by the path of its link.
    named = Path(environment.get("PWD", ""), *arguments[:1])
    active = Path(environment.get("VIRTUAL_ENV", ""), "bin", "python")
    same = (e for e in (named, active) if e.is_absolute() and os.path.realpath(e) == str(program))
    owner = pid.core.owner if os.geteuid() == 0 and pid.core.owner[0] else None
    return Interpreter(next(same, program), owner=owner)
