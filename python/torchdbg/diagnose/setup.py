"""Whether this machine has what torchdbg needs. Each check does the real thing."""

import functools
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from torchdbg import machine
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Debugger
from torchdbg.gdb.mi import GdbDied, GdbError, find_gdb
from torchdbg.overlay.compiler import Compiler
from torchdbg.process import ptrace
from torchdbg.process.interpreter import AGENT_FOLDER, Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import routes
from torchdbg.source.tree import SourceTree

# Admits us as the agent does, says so, and waits for the end of its input.
_GUINEA_PIG = (
    "import os, runpy, sys; runpy.run_path(sys.argv[1])['admit_tracer'](os.getppid()); "
    "print(flush=True); sys.stdin.read()"
)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    # Without the others there are still breakpoints on functions, stacks and tensors.
    required: bool
    summary: str
    advice: str = ""


def run_checks(python: str | None, source: Path | None) -> Iterator[Check]:
    machine.require_supported()
    torch = functools.cache(lambda: TorchInstall.of(Interpreter.choose(python)))
    gdb = _check("gdb", True, _gdb)
    yield gdb
    yield _check("ptrace", True, _ptrace) if gdb.passed else _blocked("ptrace", True, gdb)
    yield _check("compiler", False, _compiler)
    found = _check("torch", True, lambda: _torch(torch()))
    yield found
    if found.passed:
        yield _for_interpreter(_check("source", False, lambda: _source(torch(), source)), python)
    else:
        yield _blocked("source", False, found)


def _check(name: str, required: bool, run: Callable[[], str]) -> Check:
    try:
        return Check(name, True, required, run())
    except Cancelled:
        raise
    except TorchdbgError as error:
        # Our errors give the cause in one sentence, and then the fix.
        cause, _, fix = str(error).partition(". ")
        return Check(name, False, required, cause, fix)


def _blocked(name: str, required: bool, cause: Check) -> Check:
    return Check(name, False, required, f"not checked without {cause.name}", cause.advice)


def _gdb() -> str:
    debugger = Debugger()
    debugger.close()
    return f"{debugger.version}, with Python ({find_gdb()})"


def _ptrace() -> str:
    command = [sys.executable, "-I", "-c", _GUINEA_PIG, os.fspath(AGENT_FOLDER / "runtime.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.readline()
        debugger = Debugger()
        try:
            debugger.attach(child.pid)
        except (GdbError, GdbDied) as error:
            raise TorchdbgError(ptrace.explain_refusal(child.pid, True, str(error))) from error
        finally:
            debugger.close()
    if ptrace.yama_scope() == 1 and os.geteuid() != 0:
        return "works for scripts; --pid needs `sudo sysctl kernel.yama.ptrace_scope=0`"
    return "works"


def _compiler() -> str:
    compiler = Compiler.find()
    return f"g++ {compiler.version} ({compiler.path})"


def _torch(torch: TorchInstall) -> str:
    if not torch.main_library.index.has_symtab:
        raise TorchdbgError(
            f"torch {torch.version} in {torch.package} was stripped of its symbols. "
            "Install a wheel or conda-forge's build, which keep them."
        )
    torch.probe("torch")
    library = torch.main_library
    index = "and gdb's index" if library.section(".gdb_index") else "but no index for gdb"
    return (
        f"{torch.version} ({torch.package})" + f", with debug info {index}" * library.has_debug_info
    )


def _source(torch: TorchInstall, folder: Path | None) -> str:
    tree = SourceTree.open(folder) if folder else routes.ready_tree(torch)
    tree.check(torch)
    return str(tree.root)


def _for_interpreter(check: Check, python: str | None) -> Check:
    """Without the same --python, the advice would fetch the source of another torch."""
    if python is None:
        return check
    option = f" with `--python {shlex.quote(python)}`"
    advice = re.sub(r"`torchdbg source fetch[^`]*`", lambda found: found[0] + option, check.advice)
    return replace(check, advice=advice)
