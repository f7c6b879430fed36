"""From a location to the code that it means, or to the reason why there is none."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.operators import python_names
from torchdbg.operators.catalog import could_name_operator
from torchdbg.operators.conditions import read_expression
from torchdbg.overlay.model import Overlay, OverlayRefused
from torchdbg.process.memory import Modules
from torchdbg.session.breakpoints import (
    Elements,
    ExtensionLine,
    NativeFunction,
    NativeLine,
    OperatorCall,
    PythonLine,
    Target,
)
from torchdbg.session.context import Context
from torchdbg.session.events import Note
from torchdbg.session.locations import Location
from torchdbg.session.own_code import OwnCode
from torchdbg.session.python_source import PythonSource
from torchdbg.source import debug_info
from torchdbg.symbols.binary import Binary, open_binary
from torchdbg.symbols.functions import find_functions, near_names

NATIVE_SUFFIXES = (".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".cu", ".cuh")


class Resolver:
    def __init__(self, context: Context, script: Path | None) -> None:
        self._context = context
        self._torch = context.torch
        self._lines = context.lines
        self._script = script
        self._own = OwnCode(script, context.lines.extensions)
        self._explained: set[tuple[str, Path]] = set()

    def _note(self, text: str) -> None:
        self._context.emit(Note(text))

    def resolve(self, location: Location, pid: int) -> Target:
        if name := location.function:
            return (
                self._python_function(name)
                or self._operator(name)
                or self._torch_function(name)
                or self._native_function(name, pid)
            )
        assert location.file and location.line
        if not location.file.endswith(NATIVE_SUFFIXES):
            return self._python_line(location.file, location.line)
        if own := self._own.file(location.file, pid):
            return self._extension_line(own, location.line)
        return self._native_line(location.file, location.line)

    def find_file(self, name: str, pid: int) -> Path:
        if not name.endswith(NATIVE_SUFFIXES):
            return self._python_files(name)[0]
        if own := self._own.file(name, pid):
            return own
        # Of several files with the name, the one that is being looked at or edited.
        files, wanted = self._lines.workshop.files(name), self._lines.in_use
        return min(files, key=lambda file: file not in wanted)

    def file_to_compile(self, name: str, pid: int) -> Path | None:
        """The file of torch's that a breakpoint in this one would have to wait for."""
        if not name.endswith(NATIVE_SUFFIXES) or self._own.file(name, pid):
            return None
        file = self._lines.workshop.files(name)[0]
        return None if file in self._lines.in_use or self._libraries_with(file) else file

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

    def _torch_function(self, name: str) -> PythonLine | None:
        """One of torch's that is written in Python and is no operator, such as F.interpolate."""
        if (full := python_names.in_full(name)) is None:
            return None
        if found := python_names.definition(self._torch().package, full):
            source = PythonSource(found.file)
            if line := source.function_start(found.name):
                return PythonLine(found.file, line, source.statement_end(line), True)
        raise self._context.catalog.no_such(name, f"aten::{name.rpartition('.')[2]}")

    # Operators.

    def _operator(self, name: str) -> OperatorCall | None:
        # The table of operators takes seconds to make, the first time.
        if not could_name_operator(name):
            return None
        catalog = self._context.catalog
        torchs = catalog.select(name)
        selection = torchs or self._own.operator(name)
        if selection is None:
            return None
        _ = self._context.probed  # Refuse now if it cannot be watched.
        names = {name for each in catalog.operators(selection) for name in each.argument_names}
        return OperatorCall(selection, frozenset(names), is_pending=torchs is None)

    # C++.

    @staticmethod
    def _extension_line(file: Path, line: int) -> ExtensionLine:
        if line not in (code := _lines_with_text(file)):
            raise _no_code(file, line, code)
        return ExtensionLine(file, line)

    def _native_line(self, name: str, line: int) -> NativeLine:
        files = self._lines.workshop.files(name)
        failures: list[TorchdbgError] = []
        for file in files:
            if libraries := self._libraries_with(file):
                if line not in (code := _lines_with_text(file)):
                    failures.append(_no_code(file, line, code))
                    continue
                self._say_which(name, file, files)
                return NativeLine(file, line, (), libraries)
            try:
                overlays = self._overlays_with_line(file, line)
            except (OverlayRefused, NoCode) as failure:
                failures.append(failure)
                continue
            self._say_which(name, file, files)
            return NativeLine(file, line, overlays)
        raise failures[0]

    def _libraries_with(self, file: Path) -> tuple[Path, ...]:
        """Those of a debug build, unless the file has been reloaded."""
        libraries = () if file in self._lines.in_use else self._torch().core_libraries
        built = (each for each in libraries if each.has_debug_info)
        return tuple(each.path for each in built if debug_info.has_lines_of(each, file.name))

    def _overlays_with_line(self, file: Path, line: int) -> tuple[Overlay, ...]:
        # Some lines are plainly not worth a compile.
        if file not in self._lines.in_use and line not in (code := _lines_with_text(file)):
            raise _no_code(file, line, code)
        overlays = self._lines.overlays(file)
        if found := tuple(each for each in overlays if line in each.lines):
            return found
        raise _no_code(file, line, {n for each in overlays for n in each.lines})

    @property
    def _overlay_libraries(self) -> set[Path]:
        in_use = self._lines.in_use.values()
        return {each.library for overlays in in_use for each in overlays.values()}

    def _native_function(self, name: str, pid: int) -> NativeFunction:
        for _, extension in self._lines.extensions.among(Modules(pid).all):
            found = {each.address for each in find_functions(extension.binary, name)}
            for function, source in extension.functions:
                if function.address in found:
                    return NativeFunction(name, (), source)
        for group in self._library_groups(pid):
            entries = [(each.path, f.address) for each in group for f in find_functions(each, name)]
            if entries:
                return NativeFunction(name, tuple(entries), self._own.defining_file(name))
        # Inlined everywhere in the wheel, but a function of its own in an overlay.
        if any(find_functions(open_binary(each), name) for each in self._overlay_libraries):
            return NativeFunction(name, ())
        if own := self._own.defining_file(name):
            return NativeFunction(name, (), own)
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


def check_condition(target: Target, condition: str | None, context: Context) -> None:
    if condition and isinstance(target, Elements):
        raise TorchdbgError("a watch takes no condition")
    if condition and isinstance(target, OperatorCall):
        read_expression(condition, context.layout)
    if condition and isinstance(target, PythonLine):
        try:
            ast.parse(condition, mode="eval")
        except (SyntaxError, ValueError) as error:
            raise TorchdbgError(f"the condition is not a Python expression: {error}") from error


def _lines_with_text(file: Path) -> list[int]:
    texts = file.read_bytes().splitlines()
    return [n for n, text in enumerate(texts, 1) if text.strip()[:2] not in (b"", b"//")]


class NoCode(TorchdbgError):
    def __init__(self, text: str, next_line: int | None) -> None:
        super().__init__(text)
        self.next_line = next_line


def _no_code(file: Path, line: int, lines: Collection[int]) -> NoCode:
    before = max((each for each in lines if each < line), default=None)
    after = min((each for each in lines if each > line), default=None)
    nearest = " or ".join(f"{file.name}:{each}" for each in (after, before) if each)
    advice = f" Try {nearest}." * bool(nearest)
    return NoCode(f"line {line} of {file} has no code.{advice}", after)
