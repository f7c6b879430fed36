"""Running a build's commands, with everything that they print going to its log."""

import contextlib
import datetime
import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from torchdbg.debugbuild.failures import Failure
from torchdbg.debugbuild.home import Home
from torchdbg.debugbuild.steps import Status, Steps
from torchdbg.debugbuild.streaming import stream
from torchdbg.errors import TorchdbgError

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, status: Status) -> None: ...


class StepFailed(TorchdbgError):
    def __init__(self, what: str, failure: Failure, home: Home) -> None:
        fix = failure.fix(shlex.quote(str(home.python)))
        super().__init__(
            f"{what} failed:\n\n{failure.excerpt}\n\n{f'{fix} ' * bool(fix)}"
            f"The same command then goes on from here. The whole log is {home.log}"
        )
        self.is_for_memory = failure.is_for_memory


class Runner:
    def __init__(self, home: Home, display: Display) -> None:
        self._home = home
        self.display = display

    def _log(self, text: str) -> None:
        # A full disk is reported from the build's own words.
        with contextlib.suppress(OSError), open(self._home.log, "ab") as log:
            log.write(text.encode(errors="surrogateescape") + b"\n")

    def run(
        self,
        what: str,
        command: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        failure, steps = Failure(), Steps()

        def on_line(line: str) -> None:
            line = _COLOUR.sub("", line)  # PyTorch has the compiler use colour even on a pipe.
            self._log(line)
            failure.feed(line)
            if status := steps.feed(line, time.monotonic()):
                on_step()
                self.display.show(status)

        self._log(f"\n== {datetime.datetime.now():%F %T}, in {folder}: {shlex.join(command)}")
        if stream(command, on_line, cwd=folder, env=environment):
            raise StepFailed(what, failure, self._home)
