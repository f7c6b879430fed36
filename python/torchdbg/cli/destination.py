"""Where a command's result goes, when a script's own output is on its way too."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from torchdbg.errors import TorchdbgError


@contextlib.contextmanager
def opened(path: Path | None) -> Iterator[TextIO]:
    """An earlier file is replaced only once there is a whole new one to put in its place."""
    if path is None:
        yield sys.stdout
        return
    is_plain = path.is_file() or not path.exists()
    draft = path.resolve().with_name(f".{path.name}.{os.getpid()}") if is_plain else path
    try:
        with open(draft, "w", encoding="utf-8") as file:
            yield file
        if is_plain:
            draft.replace(path.resolve())
    except OSError as error:
        raise TorchdbgError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if is_plain:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def stdout_spared(wanted: bool) -> Iterator[None]:
    """What the script prints goes to stderr, so that stdout has only JSON."""
    saved = os.dup(1)
    try:
        os.dup2(2 if wanted else saved, 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
