"""The pid of a waiting script, in the cppdbg configuration, for as long as that script lives.

Left there any longer, it could come to be a stranger's.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.workspace import launch_file
from torchdbg.workspace.configurations import WAITING
from torchdbg.workspace.launch_file import LIST, index_of

_KEY = "processId"
_PICKER = "${command:pickProcess}"
# It runs the command only if our end of the pipe closes without a word, as when we are killed.
_HEIR = 'read -r _ || exec "$@"'


def find(folders: Iterable[Path]) -> Path | None:
    """The nearest launch.json that has the configuration, in or above each folder in turn."""
    for folder in dict.fromkeys(above for each in folders for above in (each, *each.parents)):
        path = launch_file.path_in(folder)
        try:
            if os.path.isfile(path) and index_of(launch_file.read(path), WAITING) is not None:
                return path
        except TorchdbgError:
            # Another project's broken file is not our business.
            if os.access(path, os.R_OK) and WAITING.encode() in path.read_bytes():
                raise
    return None


@contextlib.contextmanager
def published(path: Path, pid: int) -> Iterator[None]:
    configurations = (document := launch_file.read(path)).root.value.get(LIST)
    index = index_of(document, WAITING)
    earlier = _PICKER if index is None else configurations[index].get(_KEY, _PICKER)
    idle = earlier if isinstance(earlier, str) and not earlier.strip().isdigit() else _PICKER
    withdrawal = [sys.executable, "-m", __name__, json.dumps([str(path), pid, idle])]
    with subprocess.Popen(
        ["/bin/sh", "-c", _HEIR, "sh", *withdrawal],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    ) as heir:
        try:
            _set(path, pid)
            yield
        finally:
            _withdraw(str(path), pid, idle)
            heir.communicate(b"\n")


def _set(path: Path, value: int | str, only_over: int | None = None) -> None:
    with launch_file.edited(path) as document:
        index = index_of(document, WAITING)
        if index is None:
            raise TorchdbgError(f'{path} no longer has "{WAITING}"')
        present = document.at((LIST, index)).get(_KEY)
        if present and only_over in (None, present.value):
            document.replace((LIST, index, _KEY), value)
        elif only_over is None:
            document.add_key((LIST, index), _KEY, value)


def _withdraw(path: str, pid: int, idle: str) -> None:
    """Unless a later script has taken its place."""
    with contextlib.suppress(TorchdbgError):
        _set(Path(path), idle, only_over=pid)


if __name__ == "__main__":
    _withdraw(*json.loads(sys.argv[1]))
