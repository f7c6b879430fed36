"""Compiling a file's overlays into the cache in another process, while the session goes on."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from torchdbg import cancel
from torchdbg.errors import TorchdbgError
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.context import Context


class Precompile:
    """`on_end` gets the reason why it failed, or None."""

    def __init__(
        self,
        context: Context,
        file: Path,
        on_note: Callable[[str], None],
        on_end: Callable[[str | None], None],
    ) -> None:
        self._loop, self._on_note, self._on_end = context.loop, on_note, on_end
        self._received = b""
        self._failure: str | None = f"the compile of {file.name} ended unexpectedly"
        torch, python = context.torch(), context.interpreter
        # From the root, so that no module in the user's folder is taken for one of ours.
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            env=_OWN_ENVIRONMENT,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        interpreter = Interpreter(python.path, dict(python.environment), python.owner)
        job = (torch.package, interpreter, context.lines.source, context.lines.optimised, file)
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((os.getcwd(), dict(os.environ), job), self._input)
            self._input.flush()
        self._loop.watch(self._output, self._on_output)

    def _on_output(self) -> None:
        received = os.read(self._output.fileno(), 1 << 16)
        *lines, self._received = (self._received + received).split(b"\n")
        for kind, text in map(json.loads, lines):
            if kind == "note":
                self._on_note(text)
            else:
                self._failure = text
        if not received:
            self.close()
            self._on_end(self._failure)

    def close(self) -> None:
        """It gives up at the end of its input, so also if we die."""
        self._loop.unwatch(self._output)
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._process.wait()
        self._output.close()


# A launch may change ours for the script's sake, with a PYTHONPATH that suits only its Python.
_OWN_ENVIRONMENT = dict(os.environ)


def _say(kind: str, text: str | None) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps([kind, text]).encode() + b"\n")


def _cancel_at_end_of_input() -> None:
    while os.read(0, 1):
        pass
    cancel.request()


def _main() -> None:
    folder, environment, (package, python, source, optimised, file) = pickle.load(sys.stdin.buffer)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=_cancel_at_end_of_input, daemon=True).start()
    torch = TorchInstall(package, python)
    try:
        workshop = Workshop(lambda: torch, source, lambda text: _say("note", text))
        workshop.overlays(file, optimised=optimised)
        _say("end", None)
    except TorchdbgError as error:
        _say("end", str(error))


if __name__ == "__main__":
    _main()
