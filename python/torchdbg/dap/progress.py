"""Long work, as the editor's progress notifications and as lines in its console."""

from collections.abc import Callable

from torchdbg.dap.connection import Connection

# The work that the session does on the main thread, such as the compile for a step.
SESSION_WORK = "session"

_MARK = " ..."


def is_progress(note: str) -> bool:
    return note.endswith(_MARK)


class Progress:
    def __init__(self, connection: Connection, say: Callable[[str], None]) -> None:
        self._connection = connection
        self._say = say
        self.is_supported = False
        self._open: set[str] = set()

    def is_open(self, work: str) -> bool:
        return work in self._open

    def show(self, work: str, note: str) -> None:
        self._say(note)
        text = note.removesuffix(_MARK)
        if self.is_supported and work in self._open:
            self._connection.event("progressUpdate", progressId=work, message=text)
        elif self.is_supported:
            self._connection.event(
                "progressStart", progressId=work, title="torchdbg", message=text, cancellable=True
            )
        self._open.add(work)

    def end(self, work: str) -> None:
        if work in self._open and self.is_supported:
            self._connection.event("progressEnd", progressId=work)
        self._open.discard(work)
