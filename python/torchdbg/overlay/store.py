"""Overlays in the cache. Finding one there runs no compiler and reads no header."""

import functools
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from torchdbg import cache, machine
from torchdbg.errors import TorchdbgError
from torchdbg.overlay.model import Overlay, OverlayRefused
from torchdbg.symbols.binary import Binary

_STAMPS_NAME = "stamps.json"
_REFUSAL_NAME = "refusal.json"
Stamps = dict[str, list[int]]


def stamps(files: Iterable[Path | str]) -> Stamps:
    """Something for each file that changes when it does."""
    found: Stamps = {}
    for name in map(str, files):
        try:
            status = os.stat(name)
            found[name] = [status.st_size, status.st_mtime_ns]
        except OSError:
            found[name] = []
    return found


def overlay(
    name: str, inputs: object, build: Callable[[Path], Stamps], on_wait: Callable[[], None]
) -> Overlay:
    """`build` fills a folder, and returns the stamps of the files that it read.

    Once one of those has changed, the entry leads on to another. It stays itself, since a process
    may have its library loaded.
    """

    def fill(draft: Path) -> None:
        (draft / _STAMPS_NAME).write_text(json.dumps(build(draft)))

    key = cache.key(inputs, own_code())
    while True:
        folder = cache.entry("overlays", f"{name}-{key}", fill, on_wait)
        try:
            found, then = _load(folder)
        except (OSError, ValueError, KeyError, TypeError, TorchdbgError):
            cache.discard(folder)
            found, then = _load(cache.entry("overlays", folder.name, fill, on_wait))
        if (now := stamps(then)) == then:
            break
        key = cache.key(key, now)
    if isinstance(found, OverlayRefused):
        raise found
    return found


def keep_refusal(draft: Path, source: Path, reason: str) -> None:
    """In place of an overlay. It holds for as long as one would."""
    (draft / _REFUSAL_NAME).write_text(json.dumps([str(source), reason]))


def _load(folder: Path) -> tuple[Overlay | OverlayRefused, Stamps]:
    then = dict(json.loads((folder / _STAMPS_NAME).read_text()))
    if (folder / _REFUSAL_NAME).exists():
        source, reason = json.loads((folder / _REFUSAL_NAME).read_text())
        return OverlayRefused(Path(source), reason), then
    found = Overlay.load(folder)
    Binary(found.library)  # Fails if it was cut short.
    return found, then


@functools.cache
def own_code() -> str:
    """Our own code decides what an entry holds, too."""
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(machine.__file__)]
    return cache.key([each.read_bytes() for each in files])


def keep_original(source: Path, host: Binary, text: bytes) -> None:
    """Remember a file that has passed the checks, to tell later what an edit has changed."""

    def fill(draft: Path) -> None:
        (draft / "text").write_bytes(text)

    cache.entry("originals", cache.key(source, host.identity), fill)


def kept_original(source: Path, host: Binary) -> bytes | None:
    entry = cache.folder("originals") / cache.key(source, host.identity)
    return (entry / "text").read_bytes() if cache.use(entry) else None
