"""An installed torch, as far as its files tell. Our own process never imports it."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchdbg.errors import TorchdbgError
from torchdbg.process.interpreter import Interpreter

if TYPE_CHECKING:
    from torchdbg.symbols.binary import Binary

MAIN_LIBRARY = "libtorch_cpu.so"
# In the order in which the dynamic loader searches them.
_CORE_LIBRARIES = ("libtorch_python.so", MAIN_LIBRARY, "libc10.so")


@dataclass(frozen=True)
class TorchInstall:
    package: Path
    interpreter: Interpreter

    @classmethod
    def of(cls, interpreter: Interpreter) -> TorchInstall:
        package = interpreter.torch_package()
        if package is None:
            raise TorchdbgError(
                f"{interpreter.path} has no torch. Activate the environment that has it, "
                "or name its interpreter with --python PATH."
            )
        return cls(package, interpreter)

    @functools.cached_property
    def _version_file(self) -> dict[str, str]:
        """The strings that version.py assigns."""
        found = {}
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            for statement in ast.parse((self.package / "version.py").read_bytes()).body:
                match statement:
                    case ast.Assign([ast.Name(name)], ast.Constant(str(text))):
                        found[name] = text
                    case ast.AnnAssign(ast.Name(name), _, ast.Constant(str(text))):
                        found[name] = text
        return found

    @property
    def version(self) -> str:
        """As in torch.__version__: "2.6.0+cu124"."""
        if not self._version_file.get("__version__"):
            raise TorchdbgError(f"{self.package} is not a complete torch: it has no version.py")
        return self._version_file["__version__"]

    @property
    def commit(self) -> str | None:
        """The git commit that it was built from. conda's builds do not record one."""
        recorded = self._version_file.get("git_version", "")
        return recorded if re.fullmatch(r"[0-9a-f]{40}", recorded) else None

    @property
    def release(self) -> str:
        """The version without its build tag: "2.6.0"."""
        return self.version.partition("+")[0]

    @property
    def include(self) -> Path:
        return self.package / "include"

    def library_path(self, name: str) -> Path | None:
        # conda keeps them in the environment's own lib, three folders up.
        for folder in (self.package / "lib", *self.package.parents[2:3]):
            if (folder / name).is_file():
                return folder / name
        return None

    @property
    def main_library(self) -> Binary:
        path = self.library_path(MAIN_LIBRARY)
        if path is None:
            raise TorchdbgError(f"{self.package} is not a complete torch: it has no {MAIN_LIBRARY}")
        return _open(path)

    @property
    def core_libraries(self) -> list[Binary]:
        paths = map(self.library_path, _CORE_LIBRARIES)
        return [_open(path) for path in paths if path]

    @property
    def other_library_paths(self) -> list[Path]:
        """The back ends' libraries, which are large and seldom wanted."""
        found = (self.package / "lib").glob("lib[tc]*_*.so")
        return sorted(path for path in found if path.name not in _CORE_LIBRARIES)

    def probe(self, name: str) -> Any:
        """The remembered answer of a probe that imports this torch."""
        libraries = [self.library_path(name) for name in _CORE_LIBRARIES]
        subject = [(path, path.stat().st_mtime_ns) for path in libraries if path]
        return self.interpreter.remembered_probe(name, subject, self.package)


def _open(path: Path) -> Binary:
    # The printers ask for a probe from inside gdb, which cannot load our compiled module.
    from torchdbg.symbols.binary import open_binary

    return open_binary(path)
