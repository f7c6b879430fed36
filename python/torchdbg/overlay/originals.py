"""What the files of a working copy held when the wheel was built."""

import functools
import shutil
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.process import tools
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source.tree import SourceTree

# Unpacking or copying a tree takes less than this many seconds.
_TIME_TO_COPY = 300


class Originals:
    """The evidence, best first: git, the fetched tree, and the files' times."""

    def __init__(self, torch: TorchInstall, tree: SourceTree) -> None:
        self._torch = torch
        self._root = tree.root

    def text(self, file: Path) -> bytes | None:
        relative = file.relative_to(self._root)
        if self._commit:
            text = self._git("cat-file", "blob", f"{self._commit}:{relative}")
            return None if text is None else text.encode(errors="surrogateescape")
        if self._fetched and (self._fetched / relative).is_file():
            return (self._fetched / relative).read_bytes()
        return None

    def changed(self, files: list[Path]) -> list[Path]:
        """Those that were edited. A file that the user has added is not."""
        if not files:
            return []
        if self._commit or (self._fetched is None and self._has("HEAD")):
            names = [str(each.relative_to(self._root)) for each in files]
            options = ["--name-only", "--diff-filter=M", "--no-ext-diff", "-z"]
            listed = self._git("diff", *options, self._commit or "HEAD", "--", *names)
            if listed is not None:
                return [self._root / name for name in listed.split("\0") if name]
        if self._fetched:
            return [each for each in files if self.text(each) not in (None, each.read_bytes())]
        made = (self._root / "version.txt").stat().st_mtime + _TIME_TO_COPY
        # Submodules may have been fetched at any time.
        ours = (each for each in files if not each.is_relative_to(self._root / "third_party"))
        return [each for each in ours if each.stat().st_mtime > made]

    @functools.cached_property
    def _commit(self) -> str | None:
        """The wheel's commit, or its release. HEAD will not do: an edit may be committed."""
        names = (self._torch.commit, f"refs/tags/v{self._torch.release}")
        return next((name for name in names if name and self._has(name)), None)

    @functools.cached_property
    def _fetched(self) -> Path | None:
        try:
            root = SourceTree.fetched(self._torch).root
        except TorchdbgError:
            return None
        return None if root == self._root else root

    def _has(self, name: str) -> bool:
        return self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}") is not None

    def _git(self, *arguments: str) -> str | None:
        if not (self._root / ".git").exists() or not shutil.which("git"):
            return None
        # A partial clone would download what it lacks.
        options = ["-c", "protocol.allow=never", "--literal-pathspecs", "--no-optional-locks"]
        done = tools.run(["git", "-C", str(self._root), *options, *arguments])
        return None if done.returncode else done.stdout
