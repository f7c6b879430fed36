"""What the rest of the debugger asks for C++ files and their overlays.

Attaching imports this, so whatever is slow to import is imported only when it is needed.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from torchdbg.errors import TorchdbgError
from torchdbg.overlay.model import Overlay, OverlayRefused
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import generated
from torchdbg.source.tree import SourceTree
from torchdbg.symbols.binary import open_binary

if TYPE_CHECKING:
    from torchdbg.overlay.recipe import Recipe

HEADER_SUFFIXES = (".h", ".hpp", ".cuh")


class Workshop:
    def __init__(
        self,
        torch: Callable[[], TorchInstall],
        source: Path | None,
        report: Callable[[str], None],
    ) -> None:
        self._torch = torch
        self._report = report
        self._tree = SourceTree.open(source) if source else None
        self._remembered: dict[object, tuple[Overlay, ...]] = {}
        self._by_library: dict[Path, Overlay] = {}
        if self._tree:
            self._tree.check(torch())

    @property
    def tree(self) -> SourceTree:
        if self._tree is None:
            self._tree = SourceTree.fetched(self._torch())
        return self._tree

    def _tree_if_any(self) -> SourceTree | None:
        try:
            return self.tree
        except TorchdbgError:
            return None

    def files(self, name: str) -> list[Path]:
        """The files whose path ends with this name, the likeliest first."""
        tree = self._tree_if_any()
        given = Path(name).expanduser().resolve()
        if given.is_file() and self._root_of(given):
            return [given]
        if not Path(name).name:
            raise TorchdbgError(f"{name!r} is not the name of a file")
        in_tree = tree.files_ending(name) if tree else []
        # A template of torchgen's has the name of the file that it becomes.
        if files := [each for each in in_tree if not each.match("ATen/templates/*.cpp")]:
            return files
        made = generated.candidates(self._torch(), name, self._report)
        ending = Path(name).parts
        if files := [each for each in made if each.parts[-len(ending) :] == ending] or in_tree:
            return files
        known = [each.name for each in made] or list(self.tree.file_names)
        close = difflib.get_close_matches(Path(name).name, known)
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        if made and tree is None:
            hint += " Other files need the source: run `torchdbg source fetch`."
        where = "among the generated ones" if made else f"in {self.tree.root}"
        raise TorchdbgError(f"there is no file {name} {where}.{hint}")

    def _root_of(self, file: Path) -> Path | None:
        tree = self._tree_if_any()
        return tree.root if tree and file.is_relative_to(tree.root) else generated.root_of(file)

    def overlays(
        self,
        file: Path,
        *,
        variant: str | None = None,
        optimised: bool = False,
        edited: bool = False,
        host: Path | None = None,
    ) -> tuple[Overlay, ...]:
        """One for each CPU variant of the file that may run, or for the one that is named.

        `host` is the user's extension that the file belongs to. An `edited` file is read anew, and
        is never optimised: what the edit changed could not be told from optimised code.
        """
        asked = (file, variant, optimised, host)
        if not edited and asked in self._remembered:
            return self._remembered[asked]
        from torchdbg.overlay.build import overlay_for

        try:
            recipes = self._recipes(file.resolve(), variant, edited, host)
            built = [
                overlay_for(each, optimised and not edited, edited, self._report)
                for each in recipes
            ]
        except OSError as error:
            raise TorchdbgError(f"cannot build the overlay for {file}: {error}") from error
        # Overlays are compared by identity.
        overlays = tuple(self._by_library.setdefault(each.library, each) for each in built)
        for note in dict.fromkeys(note for each in overlays for note in each.notes):
            self._report(note)
        if edited and optimised:
            self._report(f"{file.name} will run unoptimised, as a reloaded file always does")
        elif overlays[0].variant and not optimised:
            advice = " `set overlays optimised`, or --optimised, avoids that." * (not edited)
            self._report(
                f"the kernels of {file.name} will run unoptimised: many times slower, "
                f"and their results may differ in the last bits.{advice}"
            )
        if not edited:
            self._remembered[asked] = overlays
        return overlays

    def _recipes(
        self, file: Path, variant: str | None, edited: bool, host: Path | None
    ) -> list[Recipe]:
        from torchdbg.overlay import extension, wheel

        if file.suffix in HEADER_SUFFIXES:
            reason = "it is a header, whose code belongs to the files that use it"
            raise OverlayRefused(file, reason)
        if host:
            return [extension.recipe(self._torch(), open_binary(host), file, edited)]
        root = self._root_of(file)
        if root is None:
            raise OverlayRefused(file, f"it is not in {self.tree.root}")
        if edited and generated.root_of(file):
            raise TorchdbgError(
                f"cannot reload {file.name}: it is generated, and lives in the cache. "
                "Edit the function that it calls instead."
            )
        return wheel.recipes(self._torch(), self._tree_if_any(), root, file, variant)

    def extension_sources(self, library: Path) -> list[Path]:
        """The C++ files that a user's extension was built from, as far as can be told."""
        from torchdbg.overlay import extension_builds

        try:
            binary = open_binary(library)
        except TorchdbgError:
            return []
        return [each.source for each in extension_builds.units(binary) if each.source.is_file()]
