"""A PyTorch source tree, and whether it is the one that a wheel was built from."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torchdbg import cache
from torchdbg.errors import TorchdbgError
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import debug_info, folders
from torchdbg.source.libraries import LIBRARIES

# Where a fetched tree keeps the headers that stand in for its submodules.
FETCHED_HEADERS = "third_party/torchdbg-headers"
_CODE_FOLDERS = ("aten/src", "c10", "torch/csrc", "caffe2")
_CODE_SUFFIXES = (".cpp", ".cc", ".h", ".cu")
_HEADER_ROOTS = ("aten/src", ".")
_VENDORED = (
    "aten/src/ATen/native/quantized/cpu/qnnpack/include",
    "aten/src/ATen/native/quantized/cpu/qnnpack/src",
)
_INSTALL_GUARD = re.compile(
    rb"\A#if !defined\(TORCH_STABLE_ONLY\)[^\n]*\n(.*)#else\n#error [^\n]*\n#endif[^\n]*\n?\Z",
    re.DOTALL,
)


class SourceMissing(TorchdbgError):
    def __init__(self, torch: TorchInstall, advice: str) -> None:
        super().__init__(
            f"C++ lines need the source of torch {torch.release}. {advice} "
            "Breakpoints on functions need no source."
        )


class SourceMismatch(TorchdbgError):
    def __init__(self, tree: "SourceTree", torch: TorchInstall, evidence: str) -> None:
        if tree.root == folders.from_git(torch).resolve():
            advice = (
                "Undo the edits that `git status` shows there. If there are none, this torch was "
                "built from other source: pass that with --source DIR."
            )
        elif tree.root == folders.from_debian(torch).resolve():
            advice = "Run `torchdbg source fetch --git` to get the wheel's own."
        else:
            advice = (
                f"Check out {torch.commit or 'v' + torch.release} there, "
                "or run `torchdbg source fetch` and drop --source."
            )
        super().__init__(
            f"the source in {tree.root} does not match torch {torch.version}: {evidence}. {advice}"
        )
        self.evidence = evidence


@dataclass(frozen=True)
class SourceTree:
    root: Path

    @classmethod
    def open(cls, folder: Path) -> "SourceTree":
        if not (folder / "aten/src/ATen").is_dir() or not (folder / "version.txt").is_file():
            raise TorchdbgError(
                f"{folder} is not a PyTorch source tree: it needs aten/ and version.txt. "
                "`torchdbg source fetch` downloads one."
            )
        return cls(folder.resolve())

    @classmethod
    def fetched(cls, torch: TorchInstall) -> "SourceTree":
        """Or, for a torch with debug info, the tree that it was built from."""
        for folder in debug_info.likely_roots(torch):
            with contextlib.suppress(TorchdbgError):
                return cls.open(folder)
        for folder in (folders.from_git(torch), folders.from_debian(torch)):
            if cache.use(folder):
                return cls._open_fetched(folder)
        if top := debug_info.built_in(torch):
            raise SourceMissing(
                torch, f"It is no longer in {top}: name its place with --source DIR."
            )
        raise SourceMissing(torch, "Run `torchdbg source fetch`, or pass --source DIR.")

    @classmethod
    def _open_fetched(cls, folder: Path) -> "SourceTree":
        try:
            return cls.open(folder)
        except TorchdbgError as error:
            raise TorchdbgError(
                f"the source in {folder} has lost aten/ or version.txt. "
                "Move that folder away, and run `torchdbg source fetch`."
            ) from error

    @property
    def include_folders(self) -> list[Path]:
        """Where to look for a header after the wheel: the tree, its submodules, their stand-ins."""
        submodules = (f"{each.path}/{folder}" for each in LIBRARIES for folder in each.include)
        names = (*_HEADER_ROOTS, *_VENDORED, *submodules, FETCHED_HEADERS)
        return [self.root / name for name in names if (self.root / name).is_dir()]

    def files_ending(self, suffix: str) -> list[Path]:
        """The files whose path ends with this one, the shortest path first."""
        parts = Path(suffix).parts
        same_name = self._by_name.get(Path(suffix).name, [])
        found = [path for path in same_name if path.parts[-len(parts) :] == parts]
        return sorted(found, key=lambda path: (len(path.parts), path))

    @property
    def file_names(self) -> Iterable[str]:
        return self._by_name.keys()

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in self.code_files():
            found.setdefault(path.name, []).append(path)
        return found

    def code_files(self) -> Iterator[Path]:
        """PyTorch's own sources and headers, as they are now."""
        for top in _CODE_FOLDERS:
            for folder, _, names in os.walk(self.root / top):
                yield from (Path(folder, name) for name in names if name.endswith(_CODE_SUFFIXES))

    def check(self, torch: TorchInstall) -> None:
        """A quick test of the whole tree. Each file is tested further when it is compiled."""
        version = (self.root / "version.txt").read_text(errors="replace").strip()
        # Between releases, version.txt does not follow the patch number.
        if version.split(".")[:2] != torch.release.split(".")[:2]:
            raise SourceMismatch(self, torch, f"it is version {version}")
        self.check_headers(torch, (torch.include / "c10/core").glob("*.h"))

    def check_headers(self, torch: TorchInstall, headers: Iterable[Path]) -> None:
        """Each of these installed headers must equal the tree's, where the tree has one."""
        for installed in headers:
            relative = installed.relative_to(torch.include)
            for ours in (self.root / top / relative for top in _HEADER_ROOTS):
                if ours.is_file() and _header_text(ours) != _header_text(installed):
                    raise SourceMismatch(self, torch, f"{relative} differs from the wheel's")


def _header_text(path: Path) -> bytes:
    text = path.read_bytes().replace(b"\r\n", b"\n")
    # Newer wheels wrap each header as they install it.
    wrapped = _INSTALL_GUARD.match(text)
    return (wrapped[1] if wrapped else text).strip()
