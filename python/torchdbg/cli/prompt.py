"""Reading commands at a terminal, with history and completion."""

import asyncio
import contextlib
import os

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyPress

from torchdbg import cache
from torchdbg.cli.commands.registry import COMMANDS, split
from torchdbg.cli.completion import PromptCompleter
from torchdbg.cli.view import View

_CTRL_Z = b"\x1a"


class _SomethingHappened(Exception):
    pass


class Prompt:
    def __init__(self, view: View, text: str) -> None:
        self._view = view
        self._repeat = ""
        self._unfinished = ""
        self._reader: PromptSession[str] = PromptSession(
            [("bold", text)],
            history=_history(),
            completer=PromptCompleter(view),
            complete_while_typing=False,
            reserve_space_for_menu=4,
        )

    def read(self) -> str | None:
        """The next command, which is empty if an event came first. None at the end of input."""
        view = self._view
        self._reclaim_keys()
        typed, self._unfinished, view.held_events = self._unfinished, "", []
        try:
            line = self._reader.prompt(default=typed, pre_run=self._serve_meanwhile)
        except (_SomethingHappened, KeyboardInterrupt):
            return ""
        except EOFError:
            return None
        finally:
            view.session.loop.wake_on_signals()  # asyncio has undone it.
            view.release_events()
        if line.strip():
            word = split(line)[0]
            repeats = any(word in each.names for each in COMMANDS if each.repeats)
            # `list 10` goes on from where it ended, as a bare `list` does.
            self._repeat = word if repeats else ""
            return line
        return self._repeat

    def _reclaim_keys(self) -> None:
        if self._view.terminal:
            keys: list[KeyPress] = []
            unread = (
                self._view.terminal.take_unread().replace(_CTRL_Z, b"").decode(errors="replace")
            )
            Vt100Parser(keys.append).feed_and_flush(unread)
            store_typeahead(self._reader.app.input, keys)

    def _serve_meanwhile(self) -> None:
        """Other threads and processes run on while the user thinks, and may need us."""
        view, app = self._view, self._reader.app

        def serve() -> None:
            view.session.loop.run_once(0)
            if view.held_events and app.is_running and not app.is_done:
                self._unfinished = app.current_buffer.text
                app.exit(exception=_SomethingHappened())

        asyncio.get_running_loop().add_reader(view.session.loop, serve)


def _history() -> History:
    state = cache.user_folder("STATE")
    with contextlib.suppress(OSError):
        state.mkdir(parents=True, exist_ok=True)
        file = state / "history"
        os.close(os.open(file, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600))
        return FileHistory(str(file))
    return InMemoryHistory()
