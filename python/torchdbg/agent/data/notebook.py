"""Where all that watches loaders in a process writes, and what it shares."""

import contextlib
import ctypes
import functools
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..runtime import map_file
from ..texts import FAULTS, error_text
from .clock import Collections
from .events import Monitoring, Tracing, make_events
from .steps import Hook
from .tally import Tally

TALLY_PREFIX = "tally-"


class Tag(NamedTuple):
    """Which pass over which loader. It goes to the workers as a plain tuple."""

    # Loaders that are made at one place for one kind of dataset share this.
    loader: str = ""
    # The process that iterates, and its number for the dataset object.
    owner: int = 0
    dataset: int = 0
    epoch: int = 0


class Notebook:
    def __init__(
        self,
        folder: str,
        log: Callable[..., None],
        prints: bool = False,
        hooks: tuple[Hook | None, Hook | None] = (None, None),
    ) -> None:
        self.prints = prints
        self.hooks = hooks
        self.collections = Collections()
        self._folder = folder
        self._log = log
        self._tallies: dict[str, Tally] = {}
        self._claimed: dict[str, int] = {}

    @functools.cached_property
    def events(self) -> Tracing | Monitoring:
        return make_events()

    def log(self, kind: str, tag: Tag, **facts: Any) -> None:
        self._log(f"data.{kind}", **tag._asdict(), **facts)

    def claim(self, most: int, *subject: object) -> int:
        """Count one more entry on this subject, among all processes. It is 0 past `most`.

        This keeps the journal's size independent of the run's length. It needs no descriptor.
        """
        name = _claim_name(subject)
        for number in range(self._claimed.get(name, 0) + 1, most + 1):
            self._claimed[name] = number
            with contextlib.suppress(OSError):
                os.mkdir(os.path.join(self._folder, f"{name}-{number}"))
                return number
        return 0

    def is_full(self, most: int, *subject: object) -> bool:
        return self._claimed.get(_claim_name(subject), 0) >= most

    def tally(self, tag: Tag) -> Tally:
        name = f"{TALLY_PREFIX}{tag.loader}-{os.getpid()}"
        if name not in self._tallies:
            try:
                with open(os.path.join(self._folder, name), "a+b", buffering=0) as file:
                    file.write(bytes(max(ctypes.sizeof(Tally) - file.tell(), 0)))
                    address = map_file(file.fileno(), ctypes.sizeof(Tally), None)
                self._tallies[name] = Tally.from_address(address)
            except OSError:
                self._tallies[name] = Tally()
        return self._tallies[name]

    @contextlib.contextmanager
    def harmless(self) -> Iterator[None]:
        """A check that fails is told of in the report, and never fails the script."""
        try:
            yield
        except FAULTS as error:
            self.give_up(error)

    def give_up(self, error: BaseException) -> None:
        if self.claim(3, "trouble"):
            self.log("trouble", Tag(), error=error_text(error)[:300])

    def close(self) -> None:
        self.collections.close()
        if "events" in vars(self):
            self.events.close()


def _claim_name(subject: object) -> str:
    return f"claim-{zlib.crc32(ascii(subject).encode())}"
