"""Names that mean the user's own C++ or operators, which may not be built or defined yet.

Such a breakpoint has to wait. So that a slip does not wait in silence, the name must be found in
the script, or in a C++ file near it.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchdbg import cache
from torchdbg.operators.catalog import Selection, spelled_out
from torchdbg.process.memory import Modules
from torchdbg.session.extensions import DEFINITION, Extensions

_SUFFIXES = (".cpp", ".cc", ".cxx")
_LARGEST = 1 << 20
_MOST_ENTRIES = 500


class OwnCode:
    def __init__(self, script: Path | None, extensions: Extensions) -> None:
        self._script = script
        self._extensions = extensions

    def file(self, name: str, pid: int) -> Path | None:
        path = Path(name).expanduser()
        if path.suffix not in _SUFFIXES:
            return None
        if path.is_file():
            return None if is_torchs(path.resolve()) else path.resolve()
        loaded = self._extensions.among(Modules(pid).all)
        files = [*(file for _, each in loaded for file in each.sources), *self._nearby(*_SUFFIXES)]
        return next((file for file in files if file.parts[-len(path.parts) :] == path.parts), None)

    def defining_file(self, function: str) -> Path | None:
        name = function.rpartition("::")[2]
        texts = self._texts(*_SUFFIXES) if not function.startswith(("at::", "c10::")) else ()
        return next(
            (f for f, text in texts if name in text and name in DEFINITION.findall(text)), None
        )

    def operator(self, name: str) -> Selection | None:
        """A torch.library operator, or the node of an autograd.Function."""
        if function := re.fullmatch(r"(\w+)Backward", name):
            texts = (text for _, text in self._texts(".py"))
            return Selection(name) if any(function[1] in text for text in texts) else None
        selection = spelled_out(name)
        if selection is None or name.startswith("torch.ops."):
            return selection
        namespace, _, operator = selection.name.partition("::")
        declares = rf"""["']{namespace}(::|["'])|TORCH_LIBRARY\w*\(\s*{namespace}\b"""
        texts = (text for _, text in self._texts(".py", *_SUFFIXES))
        is_declared = any(operator in text and re.search(declares, text) for text in texts)
        return selection if is_declared else None

    def _texts(self, *suffixes: str) -> Iterator[tuple[Path, str]]:
        for file in self._nearby(*suffixes):
            with contextlib.suppress(OSError):
                if file.stat().st_size < _LARGEST:
                    yield file, file.read_text(errors="replace")

    def _nearby(self, *suffixes: str) -> Iterator[Path]:
        """Up to two folders below the script's and the working one, the nearest first."""
        tops = dict.fromkeys([*([self._script.parent] if self._script else []), Path.cwd()])
        folders = [each for each in tops if not is_torchs(each / "any")]
        for _ in range(3):
            entries = [each for folder in folders for each in _listing(folder)]
            yield from (
                each.resolve() for each in entries if each.suffix in suffixes and each.is_file()
            )
            folders = [each for each in entries if _may_hold_own_code(each)]


def _listing(folder: Path) -> list[Path]:
    """Nothing for one that cannot be read, or that is so large as to be a dataset's."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        found = [Path(each.path) for each in itertools.islice(entries, _MOST_ENTRIES)]
        return sorted(found) if len(found) < _MOST_ENTRIES else []
    return []


def _may_hold_own_code(path: Path) -> bool:
    others = (path / "pyvenv.cfg", path / "aten/src/ATen")
    is_folder = not path.name.startswith(".") and os.path.isdir(path)
    return is_folder and not any(map(os.path.exists, others)) and path != cache.root()


def is_torchs(file: Path) -> bool:
    is_generated = file.is_relative_to(cache.root().resolve())
    return is_generated or any((each / "aten/src/ATen").is_dir() for each in file.parents)
