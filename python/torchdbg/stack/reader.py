"""A process's Python, read from its memory without gdb and without stopping it."""

import contextlib
import functools
from collections.abc import Callable

from torchdbg import cache, machine
from torchdbg.errors import TorchdbgError
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.memory import Memory, Module, Modules
from torchdbg.process.torch_install import TorchInstall
from torchdbg.values import cpython
from torchdbg.values.tensors import TensorReader
from torchdbg.values.torch_layout import TorchLayout


def find_interpreter(modules: Modules, program: Module | None) -> Module | None:
    """libpython, or the executable if Python is linked into it."""
    for module in (*modules.named("libpython"), program):
        with contextlib.suppress(TorchdbgError):
            if module and module.binary.address_of("_PyRuntime") is not None:
                return module
    return None


def why_not_python(pid: int, modules: Modules) -> str:
    for module in modules.named("libpython", "python"):
        if module.is_stale:
            return f"{module.path} has been removed or replaced since it was loaded"
    return f"pid {pid} is not a Python that we can read"


def python_facts(module: Module, interpreter: Interpreter) -> tuple[cpython.PythonLayout, int]:
    """The layout of its structures, and the address of _PyRuntime."""
    answer = interpreter.remembered_probe("python", cache.file_identity(module.path))
    runtime = module.bias + (module.binary.address_of("_PyRuntime") or 0)
    return cpython.PythonLayout.from_json(answer), runtime


class Reader:
    def __init__(self, pid: int, interpreter: Interpreter | Callable[[], Interpreter]) -> None:
        """A function is asked for the interpreter only if the process turns out to be Python."""
        self.pid = pid
        self._given = interpreter
        self._memory = Memory(pid)
        self.read = self._memory.read

    @functools.cached_property
    def _interpreter(self) -> Interpreter:
        return self._given if isinstance(self._given, Interpreter) else self._given()

    @functools.cached_property
    def _facts(self) -> tuple[cpython.PythonLayout, int]:
        modules = Modules(self.pid)
        module = find_interpreter(modules, modules.program)
        if module is None:
            raise TorchdbgError(why_not_python(self.pid, modules))
        return python_facts(module, self._interpreter)

    @functools.cached_property
    def tensors(self) -> TensorReader:
        for module in Modules(self.pid).named("_C."):
            if module.path.parent.name == "torch":
                answer = TorchInstall(module.path.parent, self._interpreter).probe("torch")
                return TensorReader(self.read, TorchLayout.from_json(answer))
        raise TorchdbgError(f"pid {self.pid} has not loaded torch")

    def python(self) -> cpython.Interpreter:
        """As it is now. In a running process, any read may fail."""
        return cpython.Interpreter(self.read, *self._facts, lambda: self.tensors)

    def tid_of(self, ident: int) -> int:
        """With glibc it is the thread's id. Check it against the real ones."""
        with contextlib.suppress(TorchdbgError):
            return int.from_bytes(self.read(ident + machine.TID_OFFSET, 4), "little")
        return 0

    def close(self) -> None:
        self._memory.close()
