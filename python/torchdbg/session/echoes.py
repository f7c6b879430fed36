"""Telling a new fault from the echo of one that has had its stop in another process."""

import re

from torchdbg.session.events import Raised

# How a process learns that another has died.
_BEREAVED = re.compile(
    r"""^(ChildFailedError|ProcessExitedException|BrokenProcessPool|CalledProcessError
         |ConnectionResetError|ConnectionRefusedError|BrokenPipeError|EOFError|DistNetworkError):
      | DataLoader\ worker\ \(pid
      | Connection\ (closed|reset)\ by\ peer
    """,
    re.VERBOSE | re.MULTILINE,
)
# Fetching a tensor's descriptor from a worker that is no more.
_FETCHER = "multiprocessing/resource_sharer.py"


class Echoes:
    def __init__(self) -> None:
        # Each exception's type, and its place as a traceback words it.
        self._origins: set[tuple[str, str]] = set()
        self._has_death = False

    def note_death(self) -> None:
        self._has_death = True

    def is_new(self, raised: Raised) -> bool:
        """Whether this uncaught exception deserves a stop. If so, it is remembered."""
        newest = raised.frames[0]
        origin = raised.type, f'File "{newest.file}", line {newest.line},'
        # A worker goes on to its next batch, and the other workers have the same bug.
        is_repeat = raised.is_passed and origin in self._origins
        is_quote = any(place in raised.chain for _, place in self._origins)
        is_loss = bool(_BEREAVED.search(raised.chain)) or _FETCHER in raised.traceback
        is_echo = is_repeat or is_quote or (is_loss and self._has_death)
        if not is_echo:
            self._origins.add(origin)
        self._has_death |= raised.ends_process
        return not is_echo
