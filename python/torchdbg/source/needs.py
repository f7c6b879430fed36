"""What given files need that neither the wheel nor the tree has."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from torchdbg import cache
from torchdbg.errors import UsageError
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import folders, includes, libraries
from torchdbg.source.libraries import Library
from torchdbg.source.tree import SourceTree


def common_libraries(torch: TorchInstall, tree: SourceTree) -> list[Library]:
    """The submodules that every fetch takes, as far as this tree has them still to get."""
    missing = missing_headers(torch, tree, libraries.COMMON_HEADERS)
    small = (each for each in libraries.giving(*missing) if each.is_small)
    return [each for each in small if _is_awaited(tree.root / each.path)]


def _is_awaited(submodule: Path) -> bool:
    """Git leaves an empty folder for each submodule, or for the one that it lies in."""
    nearest = next(filter(Path.is_dir, (submodule, *submodule.parents)))
    return not any(nearest.iterdir())


def files_named(tree: SourceTree, name: str) -> list[Path]:
    """All that a breakpoint's location could mean, since only a compile can choose."""
    path = Path(re.sub(r":\d+$", "", name))
    trees = (cache.root() / folders.KIND).resolve()
    if path.parts and path.resolve().is_relative_to(trees):
        # Perhaps in the tree that the other route gave.
        path = Path(*path.resolve().relative_to(trees).parts[1:])
    if found := tree.files_ending(str(path)):
        return found
    if not path.is_absolute() and (tree.root / path).is_file():
        return [tree.root / path]
    close = difflib.get_close_matches(path.name, list(tree.file_names))
    hint = f"Did you mean {' or '.join(close)}?" if close else "Name one like native/RNN.cpp."
    raise UsageError(f"there is no file {name} in {tree.root}. {hint}")


def missing_headers(
    torch: TorchInstall, tree: SourceTree, files: Iterable[str | Path]
) -> list[str]:
    installed = [torch.include, torch.include / "torch/csrc/api/include"]
    return sorted(includes.missing(files, [*installed, *tree.include_folders]))
