"""Choosing between Debian's archive and git, and fetching what the user's files need."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchdbg import cache
from torchdbg.errors import TorchdbgError
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import clone, debian, debug_info, folders, git, libraries, needs
from torchdbg.source.libraries import Library
from torchdbg.source.progress import Progress
from torchdbg.source.tree import SourceMissing, SourceTree


@dataclass(frozen=True)
class Request:
    files: tuple[str, ...] = ()
    by_git: bool = False
    remote: str | None = None
    mirror: str | None = None


def fetch(torch: TorchInstall, request: Request, progress: Progress) -> SourceTree:
    wants_git = request.by_git or request.remote is not None
    if request.mirror is not None or (not wants_git and _debian_by_default(torch)):
        return _from_debian(torch, request, progress)
    return _from_git(torch, request, progress)


def ready_tree(torch: TorchInstall) -> SourceTree:
    """The fetched tree if it is complete. Otherwise the error names what is really next."""
    try:
        tree = SourceTree.fetched(torch)
    except SourceMissing:
        if cache.draft_of(folders.from_git(torch)).is_dir():
            raise SourceMissing(
                torch,
                "Run `torchdbg source fetch --git` to go on with the unfinished fetch, "
                "adding its --remote if it had one.",
            ) from None
        if not _debian_by_default(torch):
            clone.require_known_revision(torch)
            git.find()
        raise
    if debug_info.built_in(torch):
        return tree  # Its lines need no compile.
    if pending := needs.common_libraries(torch, tree):
        raise TorchdbgError(
            f"the source in {tree.root} still lacks {pending[0].path}. "
            "Run `torchdbg source fetch` to go on."
        )
    return tree


def _debian_by_default(torch: TorchInstall) -> bool:
    if torch.release not in debian.RELEASES or folders.from_git(torch).is_dir():
        return False
    return folders.from_debian(torch).is_dir() or debian.known_mirror() is not None


def _from_debian(torch: TorchInstall, request: Request, progress: Progress) -> SourceTree:
    tree = debian.fetch(
        torch.release, request.mirror, progress.say, folders.from_debian(torch).name
    )
    tree.check(torch)
    by_git = f"`torchdbg source fetch {shlex.join(['--git', *request.files])}`"
    if folders.from_git(torch).is_dir():
        progress.say(f"sessions use {folders.from_git(torch)}, unless --source names this tree")
    elif not folders.is_plain_release(torch):
        progress.say(f"this is the release's source; {by_git} gets the wheel's own commit")
    if request.files:
        missing = needs.missing_headers(torch, tree, _files(tree, request))
        if wanted := list(filter(libraries.giving, missing)):
            raise TorchdbgError(
                f"the source from Debian's archive has no {wanted[0]}, and no submodules to get "
                f"it from. Run {by_git}."
            )
        _tell_of_the_rest(missing, progress)
        progress.say(
            "nothing to add to Debian's source. Its third-party headers are not of the wheel's "
            f"versions: if a file is refused for that, run {by_git}."
        )
    return tree


def _from_git(torch: TorchInstall, request: Request, progress: Progress) -> SourceTree:
    source = clone.Clone(torch, clone.chosen_remote(request.remote), progress)
    cache.folder(folders.KIND)
    with cache.locked(
        source.root, lambda: progress.say("waiting for another fetch of this source")
    ):
        is_new = not source.root.is_dir()
        source.get_tree()
        if is_new and (old := folders.from_debian(torch)).is_dir():
            progress.say(f"sessions now use this tree in place of {old}, which stays as it is")
        tree = SourceTree.fetched(torch)
        _get_all(source, lambda: needs.common_libraries(torch, tree))
        files = _files(tree, request)
        _get_all(source, lambda: libraries.giving(*needs.missing_headers(torch, tree, files)))
    _tell_of_the_rest(needs.missing_headers(torch, tree, files), progress)
    tree.check(torch)
    return tree


def _get_all(source: clone.Clone, find_wanted: Callable[[], list[Library]]) -> None:
    """A submodule's headers include others', so look again after each round."""
    tried: set[Library] = set()
    while wanted := [each for each in find_wanted() if each not in tried]:
        tried.update(wanted)
        for library in wanted:
            source.get_library(library)


def _files(tree: SourceTree, request: Request) -> list[Path]:
    return [file for name in request.files for file in needs.files_named(tree, name)]


def _tell_of_the_rest(missing: list[str], progress: Progress) -> None:
    """Most missing headers are the system's or another platform's, and go unmentioned."""
    reasons: dict[str, str] = {}
    for header in missing:
        is_known = bool(libraries.giving(header))
        reason = "no submodule here has it" if is_known else libraries.why_out_of_reach(header)
        if reason:
            reasons.setdefault(reason, header)
    for reason, header in reasons.items():
        progress.say(f"without {header}, which this build may not need: {reason}")
