"""`torchdbg source fetch`."""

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
    progress = Progress(output.progress, output.redraw if output.can_redraw(sys.stderr) else None)
    request = routes.Request(tuple(files), by_git, remote, mirror)
    output.say(str(routes.fetch(torch, request, progress).root))
