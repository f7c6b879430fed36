"""Following ninja's count of steps, and estimating the time left."""

import re
from dataclasses import dataclass

_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] ")
# The first steps are small, and would promise too much.
_LEAST_SHARE = 0.02
_LEAST_SECONDS = 20


@dataclass(frozen=True)
class Status:
    done: int
    total: int
    seconds_left: float | None


class Steps:
    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None
        self._done = 0

    def feed(self, line: str, now: float) -> Status | None:
        match = _STATUS.match(line)
        if match is None or not int(match[1]) <= int(match[2]) > 0:
            return None
        done, total = int(match[1]), int(match[2])
        # The count starts again after CMake has been rerun, and for the extension modules.
        if self._start is None or done < self._done:
            self._start = now, done
        self._done = done
        seconds, made = now - self._start[0], done - self._start[1]
        is_telling = made >= total * _LEAST_SHARE and seconds >= _LEAST_SECONDS
        return Status(done, total, seconds / made * (total - done) if is_telling else None)
