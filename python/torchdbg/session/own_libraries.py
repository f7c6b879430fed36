"""For a breakpoint in the user's own C++: its library, once loaded, and where it gets lines."""

from collections.abc import Callable
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.overlay.model import Overlay
from torchdbg.process.memory import Module, Modules
from torchdbg.session.breakpoints import ExtensionLine, NativeFunction, Target
from torchdbg.session.extensions import Extension
from torchdbg.session.lines import Lines


class OwnLibraries:
    def __init__(self, lines: Lines, note: Callable[[str], None]) -> None:
        self._lines = lines
        self._note = note
        # Why a file has no overlay.
        self.refusals: dict[Path, str] = {}

    def extension_of(self, target: Target, modules: Modules) -> tuple[Module, Extension] | None:
        if file := own_file(target):
            found = self._lines.extensions.among(modules.all)
            return next((each for each in found if file in each[1].sources), None)
        return None

    def overlays(self, target: Target, modules: Modules) -> tuple[Overlay, ...]:
        """None if the extension's own debug info will do, or has to."""
        lines, file = self._lines, own_file(target)
        found = self.extension_of(target, modules)
        if not (file and found) or file in self.refusals:
            return ()
        if found[1].is_debug_build and file not in lines.in_use:
            return ()
        try:
            return lines.overlays(file, host=found[0].path)
        except TorchdbgError as error:
            self.refusals[file] = str(error)
            if not found[1].binary.has_debug_info:
                self._note(str(error))
            return ()


def own_file(target: Target) -> Path | None:
    if isinstance(target, ExtensionLine):
        return target.file
    return target.source if isinstance(target, NativeFunction) else None
