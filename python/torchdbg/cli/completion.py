"""Tab completion at the prompt."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from torchdbg.cli.commands.registry import COMMANDS, find, split
from torchdbg.cli.view import View
from torchdbg.errors import TorchdbgError

_MOST = 200


class PromptCompleter(Completer):
    def __init__(self, view: View) -> None:
        self._view = view
        self._functions: list[str] | None = None

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        with contextlib.suppress(TorchdbgError):
            begun, names = self._candidates(document.text_before_cursor)
            matching = {name for name in names if name.startswith(begun) and name.isprintable()}
            # Private names come last.
            for name in sorted(matching, key=lambda name: (name.startswith("__"), name))[:_MOST]:
                yield Completion(name, -len(begun))

    def _candidates(self, text: str) -> tuple[str, Iterable[str]]:
        word, argument = split(text)
        last = argument.rpartition(" ")[2] if not text.endswith(" ") else ""
        takes = "command" if text.lstrip() == word else find(word).takes
        if takes == "command":
            return text.rpartition(" ")[2], (each.names[0] for each in COMMANDS)
        if takes == "expression" or " if " in text:
            *path, begun = re.split(r"[^\w.]", text)[-1].split(".")
            view = self._view
            return begun, view.process.values.completions(view.tid, view.index, path)
        return last, self._locations(last) if takes == "location" else takes

    def _locations(self, begun: str) -> Iterator[str]:
        folder = Path(begun + "x").parent
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                if path.is_dir() or path.suffix == ".py":
                    yield f"{path}{'/' if path.is_dir() else ':'}"
        if not begun:
            return
        session = self._view.session
        with contextlib.suppress(TorchdbgError):
            yield from (f"{name}:" for name in session.context.lines.workshop.tree.file_names)
        if begun.startswith("aten:"):
            yield from session.context.catalog.names()
        if "::" in begun:
            if self._functions is None:
                libraries = session.torch.core_libraries
                self._functions = [n for each in libraries for n in each.index.function_names()]
            yield from self._functions
