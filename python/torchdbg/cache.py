"""The on-disk cache. Entries appear whole or not at all, and any of them can be rebuilt."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torchdbg import cancel
from torchdbg.errors import TorchdbgError

_LOCK, _DRAFT, _DOOMED = ".lock", ".partial", ".removed"
# A session reads its entries long after it has asked for them, so it keeps a shared lock on each.
_in_use: dict[Path, int] = {}


def user_folder(kind: str) -> Path:
    """Ours in one of XDG's folders: CACHE, STATE or DATA."""
    default = {"CACHE": ".cache", "STATE": ".local/state", "DATA": ".local/share"}[kind]
    return Path(os.environ.get(f"XDG_{kind}_HOME") or Path.home() / default) / "torchdbg"


def root() -> Path:
    if chosen := os.environ.get("TORCHDBG_CACHE"):
        return Path(chosen).absolute()
    return user_folder("CACHE")


def folder(kind: str) -> Path:
    """The cache's folder for one kind of entry, made if need be."""
    top = root()
    try:
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = top.stat()
        # Code from here runs inside the target.
        if status.st_uid != os.geteuid() or status.st_mode & 0o002:
            raise PermissionError(0, "another user can write to it")
        (top / kind).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise TorchdbgError(
            f"cannot use the cache at {top}: {error.strerror}. "
            "Set TORCHDBG_CACHE to a folder of your own."
        ) from error
    return top / kind


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="surrogateescape")).hexdigest()[:20]


def file_identity(path: Path | str) -> tuple[str, int, int]:
    """Something that changes when the file does, without reading it."""
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def _beside(entry: Path, suffix: str) -> Path:
    return entry.with_name(entry.name + suffix)


def _is_still(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _locked_if_free(entry: Path) -> Iterator[bool]:
    path = _beside(entry, _LOCK)
    with open(path, "w") as lock:
        # Clearing unlinks the file, and a lock on an unlinked file keeps nobody out.
        yield _try_lock(lock.fileno()) and _is_still(lock.fileno(), path)


@contextlib.contextmanager
def locked(entry: Path, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold an entry against other runs, so that each is built once."""
    while True:
        with _locked_if_free(entry) as is_ours:
            if is_ours:
                yield
                return
        if on_wait:
            on_wait()
            on_wait = None
        # A blocking flock could not be cancelled.
        cancel.check()
        time.sleep(0.05)


def use(entry: Path) -> bool:
    """Whether the entry is there. If so, clearing spares it for as long as this process lives."""
    if entry in _in_use:
        if _is_still(_in_use[entry], entry):
            return True
        os.close(_in_use.pop(entry))
    try:
        _in_use[entry] = os.open(entry, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    fcntl.flock(_in_use[entry], fcntl.LOCK_SH)
    return _is_still(_in_use[entry], entry)


def draft_of(entry: Path) -> Path:
    """Where an entry is made. Only the holder of its lock may touch that."""
    return _beside(entry, _DRAFT)


def entry(
    kind: str, name: str, build: Callable[[Path], None], on_wait: Callable[[], None] | None = None
) -> Path:
    """The folder of one entry. If it is missing, `build` fills an empty folder to make it."""
    final = folder(kind) / name
    if use(final):
        return final
    with locked(final, on_wait):
        if not use(final):
            draft = draft_of(final)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(final)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            use(final)
    return final


def discard(built: Path) -> None:
    with locked(built):
        shutil.rmtree(built, ignore_errors=True)


def remembered(kind: str, name: str, compute: Callable[[], Any]) -> Any:
    """A JSON value that is computed once. A damaged one is computed again."""

    def build(draft: Path) -> None:
        (draft / "value.json").write_text(json.dumps(compute()))

    built = entry(kind, name, build)
    try:
        return json.loads((built / "value.json").read_text())
    except (OSError, ValueError):
        discard(built)
        return json.loads((entry(kind, name, build) / "value.json").read_text())


def contents() -> dict[str, list[Path]]:
    """The entries of each kind, finished or not.

    TORCHDBG_CACHE may name a folder that holds other things too. Ours are known by their private
    folders and their empty lock files.
    """
    found = {}
    for kind in sorted(root().iterdir()) if root().is_dir() else []:
        if _is_like(kind, lambda it: stat.S_ISDIR(it.st_mode) and it.st_mode & 0o777 == 0o700):
            locks = [
                lock
                for lock in sorted(kind.glob(f"[!.]*{_LOCK}"))
                if _is_like(lock, lambda it: stat.S_ISREG(it.st_mode) and not it.st_size)
            ]
            if locks:
                found[kind.name] = [lock.with_suffix("") for lock in locks]
    return found


def _is_like(path: Path, test: Callable[[os.stat_result], bool]) -> bool:
    try:
        return test(path.lstat())
    except FileNotFoundError:
        return False


def size(entry: Path) -> int:
    """The bytes that an entry takes on disk, with what unfinished work on it has left."""
    total = 0
    for suffix in ("", _DRAFT, _DOOMED):
        for parent, _, names in os.walk(_beside(entry, suffix)):
            cancel.check()
            for name in (".", *names):
                with contextlib.suppress(FileNotFoundError):
                    total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def remove(entry: Path) -> bool:
    """Remove an entry and all traces of it, unless another run is making or using it."""
    with _locked_if_free(entry) as is_ours:
        if not is_ours:
            return False
        # Renamed first, so that an interruption leaves nothing that passes for an entry.
        doomed = _beside(entry, _DOOMED)
        _delete(doomed)
        for each in filter(Path.is_dir, (entry, draft_of(entry))):
            descriptor = os.open(each, os.O_RDONLY)
            try:
                if not _try_lock(descriptor):
                    return False
                each.rename(doomed)
            finally:
                os.close(descriptor)
            _delete(doomed)
        _beside(entry, _LOCK).unlink()
    return True


def _delete(path: Path) -> None:
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        shutil.rmtree(path)
