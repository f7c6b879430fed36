"""What the rest of the debugger asks for C++ files and their overlays.

Attaching imports this, so whatever is slow to import is imported only when it is needed.
"""

import difflib
from collections.abc import Callable
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.overlay.model import Overlay, OverlayRefused
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source.tree import SourceTree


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

    def files(self, name: str) -> list[Path]:
        """The files whose path ends with this name, the likeliest first."""
        tree = self.tree
        given = Path(name).expanduser().resolve()
        if given.is_file() and given.is_relative_to(tree.root):
            return [given]
        if files := tree.files_ending(name):
            return files
        close = difflib.get_close_matches(Path(name).name, list(tree.file_names))
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise TorchdbgError(f"there is no file {name} in {tree.root}.{hint}")

    def overlays(
        self,
        file: Path,
        *,
        variant: str | None = None,
        optimised: bool = False,
        edited: bool = False,
        host: Path | None = None,
    ) -> tuple[Overlay, ...]:
        """One for each CPU variant of the file that may run, or for the one that is named."""
        from torchdbg.overlay.build import overlays_for

        if optimised or edited or host:
            raise OverlayRefused(file, "that kind of overlay cannot be made")
        asked = (file, variant, optimised, host)
        if asked not in self._remembered:
            built = overlays_for(self._torch(), self.tree, file, variant, self._report)
            # Overlays are compared by identity.
            known = self._by_library
            self._remembered[asked] = tuple(known.setdefault(each.library, each) for each in built)
        return self._remembered[asked]

    def extension_sources(self, library: Path) -> list[Path]:
        """The C++ files that a user's extension was built from, as far as can be told."""
        return []
