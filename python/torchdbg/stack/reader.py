"""A process's Python, read from its memory without gdb and without stopping it."""

import contextlib
import functools
from pathlib import Path

from torchdbg import cache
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


def python_facts(module: Module, interpreter: Interpreter) -> tuple[cpython.PythonLayout, int]:
    """The layout of its structures, and the address of _PyRuntime."""
    answer = interpreter.remembered_probe("python", cache.file_identity(module.path))
    runtime = module.bias + (module.binary.address_of("_PyRuntime") or 0)
    return cpython.PythonLayout.from_json(answer), runtime


class Reader:
    def __init__(self, pid: int, interpreter: Interpreter) -> None:
        self.pid = pid
        self._interpreter = interpreter
        self._memory = Memory(pid)
        self.read = self._memory.read

    @functools.cached_property
    def _facts(self) -> tuple[cpython.PythonLayout, int]:
        modules = Modules(self.pid)
        module = find_interpreter(modules, modules.of(Path(f"/proc/{self.pid}/exe")))
        if module is None:
            raise TorchdbgError(f"pid {self.pid} is not a Python that we can read")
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

    def close(self) -> None:
        self._memory.close()
