"""A shallow checkout of one commit, made in a draft that a later run can go on with."""

import contextlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.source.git import Git, GitError, Remote
from torchdbg.source.progress import Progress

# Exists once the download is whole.
_DOWNLOADED = "refs/torchdbg/downloaded"
_SEARCHED = "refs/torchdbg/searched"
# This file outranks the user's and the repository's own, in later git commands too.
_AS_COMMITTED = "* -text -filter -ident -working-tree-encoding\n"
_ABSENT = re.compile(r"not our ref|couldn't find remote ref|no such remote ref", re.IGNORECASE)
_NOT_BY_HASH = "unadvertised object"
_NO_SHALLOW = "does not support shallow"
_WHOLE_HISTORY = 2**31 - 1


class NotThere(TorchdbgError):
    """The remote answered, and does not give out what was asked for."""


@dataclass(frozen=True)
class Search:
    """Where to look for a commit, on a remote that gives out only branches and tags."""

    refs: tuple[str, ...] = ("refs/heads/*", "refs/tags/*")
    depths: tuple[int, ...] = (16, 256, _WHOLE_HISTORY)


class Draft:
    """Only the holder of the tree's lock may use one: git's locks in it are then all stale."""

    def __init__(self, git: Git, name: str, progress: Progress) -> None:
        self.git, self.name, self.progress = git, name, progress
        self.folder = git.folder
        self._store = git.folder / ".git"
        if self.folder.exists():
            self._recover()
        self.folder.mkdir(parents=True, exist_ok=True)
        git.local("init", "--quiet", "--template=")
        (self._store / "info").mkdir(exist_ok=True)
        (self._store / "info/attributes").write_text(_AS_COMMITTED)

    def _recover(self) -> None:
        self._remove_leftovers()
        try:
            self.git.local("fsck", "--no-dangling", "--no-reflogs")
        except GitError:
            self.discard()

    def _remove_leftovers(self) -> None:
        for pattern in ("**/*.lock", "index", "objects/*/tmp_*", "objects/pack/*.keep"):
            for path in self._store.glob(pattern):
                path.unlink()

    def discard(self) -> None:
        shutil.rmtree(self.folder)

    @property
    def downloaded(self) -> str | None:
        return self._commit(_DOWNLOADED)

    def download_tag(self, remote: Remote, tag: str) -> None:
        self._begin(remote, tag)
        self._fetch(remote, 1, f"+refs/tags/{tag}:refs/tags/{tag}")
        self.git.local("update-ref", _DOWNLOADED, f"refs/tags/{tag}^{{commit}}")

    def download_commit(self, remote: Remote, commit: str, search: Search) -> None:
        self._begin(remote, commit[:12])
        try:
            self._fetch(remote, 1, commit)
        except GitError as error:
            if _NOT_BY_HASH not in error.stderr:
                raise
            self._search(remote, commit, search)
        self.git.local("update-ref", _DOWNLOADED, commit)

    def _begin(self, remote: Remote, what: str) -> None:
        self.progress.say(f"downloading {self.name} at {what} from {remote}")
        self.git.local("config", "--", "remote.origin.url", remote.url)

    def _search(self, remote: Remote, commit: str, search: Search) -> None:
        self.progress.say("this remote gives out no commit by its hash: searching its history")
        listing = self.git.online(remote, "ls-remote", "--heads", "--tags", "--", remote.url)
        tips = {
            ref.removesuffix("^{}"): tip
            for tip, ref in re.findall(r"^(\w+)\t(.*)$", listing, re.MULTILINE)
        }
        named = [ref for ref, tip in tips.items() if tip == commit][:1]
        likely = [ref for ref in search.refs if "*" in ref or ref in tips]
        attempts = [(named, 1)] if named else [(likely, depth) for depth in search.depths if likely]
        for refs, depth in attempts:
            self._fetch(remote, depth, *(f"+{ref}:{_SEARCHED}/{ref}" for ref in refs))
            if self._commit(commit):
                return
        raise NotThere

    def _fetch(self, remote: Remote, depth: int, *wanted: str) -> None:
        command = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", f"--depth={depth}")
        try:
            with self.progress.meter(self._received):
                self.git.online(remote, *command, "--", remote.url, *wanted)
        except GitError as error:
            self._remove_leftovers()  # Half a pack is of no use, and the disk may be full.
            if _ABSENT.search(error.stderr):
                raise NotThere from error
            if _NO_SHALLOW in error.stderr:
                raise TorchdbgError(
                    f"{remote} cannot send a commit without its history. "
                    "Name a server that runs git with --remote URL."
                ) from error
            raise

    def _received(self) -> str:
        total = 0
        for pack in self._store.glob("objects/pack/*"):
            with contextlib.suppress(FileNotFoundError):
                total += pack.stat().st_size
        return f"{total / 1e6:.1f} MB received"

    def _commit(self, name: str) -> str | None:
        try:
            return self.git.local("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}").strip()
        except GitError:
            return None

    def check_out(self) -> None:
        self.progress.say(f"unpacking {self.name}")
        for left in self.folder.iterdir():
            if left.is_symlink() or left.is_file():
                left.unlink()
            elif left != self._store:
                shutil.rmtree(left)
        self.git.local("read-tree", "--reset", "-u", _DOWNLOADED)
        self.git.local("update-ref", "--no-deref", "HEAD", _DOWNLOADED)

    def publish(self, final: Path) -> None:
        """One rename, which can take the place of an empty folder and of nothing else."""
        final.parent.mkdir(parents=True, exist_ok=True)
        self.folder.rename(final)
