"""The on-disk cache. Entries appear whole or not at all, and any of them can be rebuilt."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torchdbg import cancel
from torchdbg.errors import TorchdbgError


def root() -> Path:
    if chosen := os.environ.get("TORCHDBG_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torchdbg"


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


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Hold an entry against other runs, so that each is built once."""
    with open(entry.with_name(entry.name + ".lock"), "w") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                # A blocking flock could not be cancelled.
                cancel.check()
                time.sleep(0.05)
        yield


def entry(kind: str, name: str, build: Callable[[Path], None]) -> Path:
    """The folder of one entry. If it is missing, `build` fills an empty folder to make it."""
    final = folder(kind) / name
    if final.is_dir():
        return final
    with locked(final):
        if not final.is_dir():
            draft = final.with_name(name + ".partial")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(final)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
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
