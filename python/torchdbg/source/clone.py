"""PyTorch's source by git, at a wheel's own commit, and its submodules one at a time."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchdbg import cache
from torchdbg.errors import TorchdbgError
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import folders, git, urls
from torchdbg.source.checkout import Draft, NotThere, Search
from torchdbg.source.git import Git, GitError, Remote
from torchdbg.source.libraries import Library
from torchdbg.source.progress import Progress
from torchdbg.source.tree import SourceMismatch, SourceTree

REMOTE_VARIABLE = "TORCHDBG_GIT_REMOTE"
PUBLIC_REMOTE = "https://github.com/pytorch/pytorch.git"
_ELSEWHERE = "Name a repository that has it with --remote URL, or pass a checkout as --source DIR."


def release_tag(torch: TorchInstall) -> str | None:
    """Nightly and development builds have none."""
    found = re.fullmatch(r"(\d+\.\d+\.\d+)(\.post\d+)?", torch.release)
    return f"v{found[1]}" if found else None


def require_known_revision(torch: TorchInstall) -> None:
    if not torch.commit and not release_tag(torch):
        raise TorchdbgError(
            f"torch {torch.version} is no release and records no commit, so its source cannot be "
            "fetched. Pass the checkout that it was built from as --source DIR."
        )


def _is_filled(submodule: Path) -> bool:
    """Ours appear whole, so anything there is finished or the user's own."""
    return submodule.is_dir() and any(submodule.iterdir())


class Clone:
    """The caller holds the lock of the tree's entry."""

    def __init__(self, torch: TorchInstall, remote: str | None, progress: Progress) -> None:
        self.torch, self.progress = torch, progress
        self.root = folders.from_git(torch)
        self._chosen = remote

    def get_tree(self) -> None:
        if self.root.is_dir():
            return
        require_known_revision(self.torch)
        remote = Remote(self._chosen or PUBLIC_REMOTE)
        with _explained("PyTorch", remote):
            draft = Draft(Git(git.find(), cache.draft_of(self.root)), "PyTorch", self.progress)
            if not draft.downloaded:
                self._download(draft, remote)
            draft.check_out()
            self._check(draft, remote)
            draft.publish(self.root)

    def _download(self, draft: Draft, remote: Remote) -> None:
        commit, tag = self.torch.commit, release_tag(self.torch)
        if commit:
            series = ".".join(re.findall(r"\d+", self.torch.release)[:2])
            # Not every branch: PyTorch has thousands, and a gigabyte of history.
            refs = (f"refs/tags/{tag}", f"refs/heads/release/{series}") if tag else ()
            search = Search(refs or ("refs/heads/nightly", "refs/heads/main"), (16, 256, 4096))
            with contextlib.suppress(NotThere):
                draft.download_commit(remote, commit, search)
                return
        if tag:
            with contextlib.suppress(NotThere):
                draft.download_tag(remote, tag)
                return
        draft.discard()
        lacking = filter(None, (commit and f"the commit {commit}", tag and f"the tag {tag}"))
        reason = "" if tag else ", which is no release and so has no tag to fall back to"
        raise TorchdbgError(
            f"{remote} does not have {' or '.join(lacking)} of torch {self.torch.version}{reason}. "
            + _ELSEWHERE
        )

    def _check(self, draft: Draft, remote: Remote) -> None:
        """A hash vouches for its tree. A tag does not, and a wrong tree must not stay for good."""
        if draft.downloaded == self.torch.commit:
            return
        tag = release_tag(self.torch)
        try:
            SourceTree.open(draft.folder).check(self.torch)
        except SourceMismatch as error:
            problem = error.evidence
        except TorchdbgError:
            problem = "it is not PyTorch"
        else:
            lack = f"{remote} lacks the wheel's commit" if self.torch.commit else None
            self.progress.say(f"{lack or 'this torch records no commit'}: using the tag {tag}")
            return
        draft.discard()
        raise TorchdbgError(
            f"the tag {tag} of {remote} is not the source of torch {self.torch.version}: "
            f"{problem}. {_ELSEWHERE}"
        )

    def get_library(self, library: Library) -> None:
        """Get a submodule and those that it lies in, if this commit has such a one."""
        parent = Git(git.find(), self.root)
        with _explained(library.path, None):
            remote = Remote(self._chosen or _origin(parent))
            while parent.folder != self.root / library.path:
                found = _submodule_towards(parent, self.root / library.path)
                if found is None:
                    return
                folder, url, commit = found
                remote = Remote(urls.of_submodule(url, remote.url), remote)
                parent = Git(parent.program, folder)
                if not _is_filled(folder):
                    self._get_submodule(parent, remote, commit)
                elif not self._chosen and (folder / ".git").is_dir():
                    remote = Remote(_origin(parent), remote.parent)
            if library.configure:
                library.configure(parent.folder)

    def _get_submodule(self, final: Git, remote: Remote, commit: str) -> None:
        name = str(final.folder.relative_to(self.root))
        place = self.root / ".git/torchdbg" / f"{final.folder.name}-{commit}"
        with _explained(name, remote):
            draft = Draft(Git(final.program, place), name, self.progress)
            try:
                if not draft.downloaded:
                    draft.download_commit(remote, commit, Search())
            except NotThere as error:
                raise TorchdbgError(
                    f"{remote} does not have the commit {commit} of {name}. Point git to a "
                    "repository that has it with url.<base>.insteadOf, and run the command again."
                ) from error
            draft.check_out()
            draft.publish(final.folder)


def chosen_remote(option: str | None) -> str | None:
    text = option if option is not None else os.environ.get(REMOTE_VARIABLE) or None
    return None if text is None else urls.from_user(text)


def _origin(repository: Git) -> str:
    return repository.local("config", "--default", PUBLIC_REMOTE, "remote.origin.url").strip()


def _submodule_towards(parent: Git, target: Path) -> tuple[Path, str, str] | None:
    """The folder, address and pinned commit of the submodule that is or holds the target."""
    if not (parent.folder / ".git").exists() or not parent.local("ls-tree", "HEAD", ".gitmodules"):
        return None
    listing = parent.local("config", "--null", "--blob", "HEAD:.gitmodules", "--list")
    settings = dict(each.partition("\n")[::2] for each in listing.split("\0"))
    for key, path in settings.items():
        folder = parent.folder / path
        if key.endswith(".path") and parent.folder in folder.parents:
            url = settings.get(key.removesuffix("path") + "url")
            if url and target.is_relative_to(folder):
                record = parent.local("ls-tree", "HEAD", "--", str(Path(path)))
                if pinned := re.match(r"160000 commit (\w+)", record):
                    return folder, url, pinned[1]
    return None


@contextlib.contextmanager
def _explained(name: str, remote: Remote | None) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        advice = "Run the same command again: it keeps what is finished."
        details = error.stderr if isinstance(error, GitError) else str(error)
        if re.search(r"No space left|(quota|size limit) exceeded|unable to write", details):
            advice = f"Make room in {cache.root()}, or set TORCHDBG_CACHE. {advice}"
        elif re.search(r"prompts disabled|Authentication failed|denied \(|Host key", details):
            advice = (
                "Check the address. torchdbg answers no prompts, so a private repository needs a "
                "credential helper or an SSH agent."
            )
        elif remote and not remote.parent:
            advice += " --remote URL names another repository."
        origin = f" from {remote}" if remote else ""
        raise TorchdbgError(f"cannot fetch {name}{origin}: {error}. {advice}") from error
