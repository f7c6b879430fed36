"""From a location to the code that it means, or to the reason why there is none."""

import ast
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.overlay.model import Overlay, OverlayRefused
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.memory import Modules
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.breakpoints import NativeFunction, NativeLine, PythonLine, Target
from torchdbg.session.locations import Location
from torchdbg.session.python_source import PythonSource
from torchdbg.source.tree import SourceTree
from torchdbg.symbols.binary import Binary, open_binary
from torchdbg.symbols.functions import find_functions, near_names

_NATIVE_SUFFIXES = (".cpp", ".cc", ".c", ".h", ".hpp", ".cu", ".cuh")


class Resolver:
    def __init__(
        self,
        torch: Callable[[], TorchInstall],
        source: Path | None,
        script: Path | None,
        note: Callable[[str], None],
    ) -> None:
        self._torch = torch
        self.workshop = Workshop(torch, source, note)
        self._script = script
        self._note = note
        self._overlays: dict[Path, tuple[Overlay, ...]] = {}
        self._explained: set[tuple[str, Path]] = set()

    def resolve(self, location: Location, pid: int) -> Target:
        if location.function:
            return self._python_function(location.function) or self._native_function(
                location.function, pid
            )
        assert location.file and location.line
        if location.file.endswith(_NATIVE_SUFFIXES):
            return self._native_line(location.file, location.line)
        return self._python_line(location.file, location.line)

    def find_file(self, name: str) -> Path:
        is_native = name.endswith(_NATIVE_SUFFIXES)
        return (self.workshop.files(name) if is_native else self._python_files(name))[0]

    # Python.

    def _python_files(self, name: str) -> list[Path]:
        """The name as a path; or else the end of one, beside the script or in torch."""
        path = Path(name).expanduser()
        folders = [Path.cwd(), *([self._script.parent] if self._script else [])]
        for candidate in (folder / path for folder in folders):
            if candidate.is_file():
                return [candidate.resolve()]
        ending = len(path.parts)
        inside = self._torch().package.rglob("*.py")
        found = [each for each in inside if each.parts[-ending:] == path.parts]
        if not found:
            raise TorchdbgError(
                f"there is no file {name} here, beside the script or in torch. Give its full path."
            )
        # The modules that people step through live under nn/modules.
        return sorted(found, key=lambda each: ("modules" not in each.parts, len(each.parts), each))

    def _python_line(self, name: str, line: int) -> PythonLine:
        files = self._python_files(name)
        for file in files:
            source = PythonSource(file)
            if line in source.lines:
                self._say_which(name, file, files)
                return PythonLine(file, line, source.statement_end(line))
        raise _no_code(files[0], line, PythonSource(files[0]).lines)

    def _python_function(self, name: str) -> PythonLine | None:
        if self._script is None or "::" in name:
            return None
        source = PythonSource(self._script)
        line = source.function_start(name)
        return PythonLine(self._script, line, source.statement_end(line), True) if line else None

    # C++.

    @property
    def tree(self) -> SourceTree:
        return self.workshop.tree

    def _native_line(self, name: str, line: int) -> NativeLine:
        files = self.workshop.files(name)
        failures: list[TorchdbgError] = []
        for file in files:
            try:
                overlays = self._overlays_with_line(file, line)
            except (OverlayRefused, _NoCode) as failure:
                failures.append(failure)
                continue
            self._say_which(name, file, files)
            return NativeLine(file, line, overlays)
        raise failures[0]

    def _overlays_with_line(self, file: Path, line: int) -> tuple[Overlay, ...]:
        if file not in self._overlays:
            texts = file.read_bytes().splitlines()
            # Some lines are plainly not worth a compile.
            code = [n for n, text in enumerate(texts, 1) if text.strip()[:2] not in (b"", b"//")]
            if line not in code:
                raise _no_code(file, line, code)
            self._overlays[file] = self.workshop.overlays(file)
        if found := tuple(each for each in self._overlays[file] if line in each.lines):
            return found
        raise _no_code(file, line, {n for each in self._overlays[file] for n in each.lines})

    @property
    def _overlay_libraries(self) -> set[Path]:
        return {each.library for overlays in self._overlays.values() for each in overlays}

    def _native_function(self, name: str, pid: int) -> NativeFunction:
        for group in self._library_groups(pid):
            found = [(each.path, f.address) for each in group for f in find_functions(each, name)]
            if found:
                return NativeFunction(name, tuple(found))
        # Inlined everywhere in the wheel, but a function of its own in an overlay.
        if any(find_functions(open_binary(each), name) for each in self._overlay_libraries):
            return NativeFunction(name, ())
        close = near_names(next(self._library_groups(pid)), name)
        hint = f"Did you mean {', '.join(close)}?" if close else "Try `break FILE.cpp:LINE`."
        raise TorchdbgError(f"there is no function {name}, or it was inlined everywhere. {hint}")

    def _library_groups(self, pid: int) -> Iterator[list[Binary]]:
        """Where to look, in turn. The later groups are slower to search."""
        torch = self._torch()
        yield torch.core_libraries
        yield [open_binary(path) for path in torch.other_library_paths]
        ours = self._overlay_libraries
        modules = [each for each in Modules(pid).all if each.path.is_absolute()]
        yield [each.binary for each in modules if not each.is_stale and each.path not in ours]

    def _say_which(self, name: str, chosen: Path, files: list[Path]) -> None:
        if len(files) > 1 and (name, chosen) not in self._explained:
            self._explained.add((name, chosen))
            self._note(
                f"{len(files)} files are called {name}; "
                f"this is {chosen.parent.name}/{chosen.name}. Give more of the path for another."
            )


def check_condition(target: Target, condition: str | None) -> None:
    if condition and isinstance(target, PythonLine):
        try:
            ast.parse(condition, mode="eval")
        except (SyntaxError, ValueError) as error:
            raise TorchdbgError(f"the condition is not a Python expression: {error}") from error


class _NoCode(TorchdbgError):
    pass


def _no_code(file: Path, line: int, lines: Collection[int]) -> _NoCode:
    before = max((each for each in lines if each < line), default=None)
    after = min((each for each in lines if each > line), default=None)
    nearest = " or ".join(f"{file.name}:{each}" for each in (after, before) if each)
    advice = f" Try {nearest}." * bool(nearest)
    return _NoCode(f"line {line} of {file} has no code.{advice}")
