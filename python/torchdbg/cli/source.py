"""`torchdbg source fetch`."""

import os
import sys
from collections.abc import Sequence

from torchdbg.cli import output
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source import routes
from torchdbg.source.progress import Progress


def fetch(
    python: str | None, files: Sequence[str], by_git: bool, remote: str | None, mirror: str | None
) -> None:
    torch = TorchInstall.of(Interpreter.choose(python))
    can_redraw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    progress = Progress(output.progress, _redraw if can_redraw else None)
    request = routes.Request(tuple(files), by_git, remote, mirror)
    output.say(str(routes.fetch(torch, request, progress).root))


def _redraw(text: str) -> None:
    sys.stderr.write(f"\r{text}\x1b[K")
    sys.stderr.flush()
