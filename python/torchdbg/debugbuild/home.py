"""A build's own folder: its environment, its log, and a record of what is done."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchdbg import cache
from torchdbg.errors import TorchdbgError, UsageError

FORMAT = 1


def default_folder(name: str, identity: object) -> Path:
    """Not in the cache, since hours of work should outlive `cache clear`."""
    return cache.user_folder("DATA") / "builds" / f"{name}-{cache.key(identity)[:8]}"


class Home:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = folder / "env"
        self.python = self.environment / "bin/python"
        self.source = folder / "pytorch"
        self.log = folder / "build.log"
        self._file = folder / "record.json"
        self._record = self._read()

    def _read(self) -> dict[str, Any]:
        try:
            record = json.loads(self._file.read_bytes())
        except FileNotFoundError:
            # We empty and remake its parts, so it must be ours.
            if self.folder.exists() and set(os.listdir(self.folder)) - {"record.partial"}:
                raise UsageError(
                    f"{self.folder} has other things in it. Name a new or empty folder with --dir."
                ) from None
            return {"format": FORMAT}
        except ValueError:
            record = None
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise TorchdbgError(
                f"{self._file} is not a record that this torchdbg can read. "
                "Name another folder with --dir."
            )
        return record

    def get(self, name: str) -> Any:
        return self._record.get(name)

    def put(self, **facts: object) -> None:
        self._record |= facts
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self._file.with_suffix(".partial")
        draft.write_text(json.dumps(self._record, indent=2) + "\n")
        draft.replace(self._file)


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves nothing there."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TorchdbgError(
                f"another `torchdbg build` is using {folder}. Wait for it, or end it."
            ) from None
        yield
    finally:
        os.close(descriptor)
