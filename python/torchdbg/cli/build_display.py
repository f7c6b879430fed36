"""A build's progress: a bar on a terminal, and now and then a line on a pipe."""

import shutil
import sys

from torchdbg.cli import output
from torchdbg.debugbuild.steps import Status

_LONGEST_BAR = 40
_LINES_ON_A_PIPE = 20


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if seconds >= 90 else f"{seconds:.0f} s"


class BuildDisplay:
    def __init__(self) -> None:
        self._can_redraw = output.can_redraw(sys.stderr)
        self._is_drawn = False
        self._last_part = 0

    def say(self, text: str) -> None:
        self.close()
        output.progress(text)

    def show(self, status: Status) -> None:
        text = f"{status.done}/{status.total}"
        if status.seconds_left is not None:
            text += f", about {duration(status.seconds_left)} left"
        if self._can_redraw:
            width = min(max(shutil.get_terminal_size().columns - len(text) - 4, 0), _LONGEST_BAR)
            output.redraw(f"[{'#' * (width * status.done // status.total):-<{width}}] {text}")
            self._is_drawn = True
        elif (part := _LINES_ON_A_PIPE * status.done // status.total) != self._last_part:
            self._last_part = part
            output.progress(text)

    def close(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            output.redraw("")
