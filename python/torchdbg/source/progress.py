"""How a fetch tells the user what it is doing."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    say: Callable[[str], None]
    # Replaces the text of the terminal's last line, if there is a terminal.
    redraw: Callable[[str], None] | None = None

    @contextlib.contextmanager
    def meter(self, read: Callable[[], str]) -> Iterator[None]:
        """Keep showing what `read` gives while the block runs."""
        redraw = self.redraw
        if redraw is None:
            yield
            return
        done = threading.Event()

        def watch() -> None:
            with contextlib.suppress(OSError):  # The terminal may be gone.
                redraw(read())
                while not done.wait(0.2):
                    redraw(read())
                redraw("")

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
