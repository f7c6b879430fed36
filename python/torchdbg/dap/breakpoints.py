"""The editor's breakpoints, each kept as one of the session's once its file is compiled."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchdbg.dap.log_message import LogMessage
from torchdbg.dap.progress import is_progress
from torchdbg.dap.wire import Message
from torchdbg.dap.wording import for_editor
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.session.breakpoints import Breakpoint, HitRule, Line, OperatorCall
from torchdbg.session.events import Stopped
from torchdbg.session.locations import Location, parse_location
from torchdbg.session.precompile import Precompile
from torchdbg.session.resolver import NATIVE_SUFFIXES, NoCode
from torchdbg.values.model import Tensor

if TYPE_CHECKING:
    from torchdbg.dap.adapter import Adapter

_PYTHON_SUFFIXES = (".py", ".pyw", "")
# Each can take gigabytes.
_MOST_COMPILES = min(max(len(os.sched_getaffinity(0)) // 2, 1), 4)


@dataclass(frozen=True)
class Watched:
    expression: str
    tensor: Tensor
    # The address is known to be that tensor's only in this stop.
    stop: Stopped


@dataclass(frozen=True)
class Wish:
    """A breakpoint as the editor words it. A string is a location as at the prompt."""

    where: Location | str | Watched
    condition: str | None = None
    hits: str | None = None
    log: str | None = None


@dataclass(eq=False)
class _Entry:
    id: int
    wish: Wish
    made: Breakpoint | None = None
    awaited_file: Path | None = None
    problem: str | None = None
    told: Message | None = None


class EditorBreakpoints:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._groups: dict[object, list[_Entry]] = {}
        self._ids = itertools.count(1)
        self._compiles: dict[Path, Precompile] = {}
        # Why each compile that has ended failed, if it did.
        self._outcomes: dict[Path, str | None] = {}
        # What the editor may ask to watch, by the ids that it was given.
        self.watchable: list[Watched] = []

    @property
    def _entries(self) -> list[_Entry]:
        return [each for group in self._groups.values() for each in group]

    @property
    def are_compiling(self) -> bool:
        return any(each.awaited_file for each in self._entries)

    def ids_of(self, numbers: tuple[int, ...]) -> list[int]:
        return [each.id for each in self._entries if each.made and each.made.number in numbers]

    def replace(self, group: object, wishes: list[Wish]) -> list[Message]:
        """Those that are unchanged keep their ids and their counts of hits."""
        session = self._adapter.session
        old = self._groups.get(group, [])
        new = self._groups[group] = []
        for wish in wishes:
            if entry := next((each for each in old if each.wish == wish), None):
                old.remove(entry)
            new.append(entry or _Entry(next(self._ids), wish))
        if gone := [each.made for each in old if each.made in session.breakpoints.all]:
            for made in filter(None, gone):
                session.breakpoints.remove(made.number)
            session.update_breakpoints()
        for entry in new:
            if not (entry.made or entry.awaited_file):
                self._make(entry, may_wait=True)
        self._keep_compiling()
        for entry in new:
            entry.told = self._describe(entry)
        return [each.told for each in new if each.told]

    def _make(self, entry: _Entry, may_wait: bool) -> None:
        session, wish = self._adapter.session, entry.wish
        entry.problem = entry.awaited_file = None
        try:
            if not session.settings.stops:
                raise TorchdbgError("the script runs without debugging")
            if isinstance(wish.where, Watched):
                if wish.condition or wish.hits:
                    raise UsageError("a watch takes no condition and no hit count")
                if not any(each.stop is wish.where.stop for each in session.stopped):
                    raise TorchdbgError(
                        "its tensor may have been freed since. Use Break on Value Change again."
                    )
                entry.made = session.add_watch(
                    wish.where.expression, wish.where.tensor, wish.where.stop.pid
                )
                return
            location = _location(wish.where, wish.condition)
            add = functools.partial(
                session.add_breakpoint,
                rule=HitRule.parse(wish.hits) if wish.hits else None,
                logged=LogMessage.parse(wish.log).expressions if wish.log else None,
            )
            if may_wait and location.file:
                entry.awaited_file = session.resolver.file_to_compile(
                    location.file, session.main.pid
                )
            while not (entry.made or entry.awaited_file):
                try:
                    entry.made = add(location)
                except NoCode as error:
                    # An editor shows the breakpoint on the line that it has moved to.
                    if error.next_line is None:
                        raise
                    location = dataclasses.replace(location, line=error.next_line)
        except TorchdbgError as error:
            entry.problem = str(error)

    # Compiles.

    def _keep_compiling(self) -> None:
        wanted = list(dict.fromkeys(filter(None, (each.awaited_file for each in self._entries))))
        for file in [each for each in self._compiles if each not in wanted]:
            self._end_compile(file)
        for file in wanted:
            if file not in self._compiles and len(self._compiles) < _MOST_COMPILES:
                self._compiles[file] = Precompile(
                    self._adapter.session.context,
                    file,
                    functools.partial(self._on_note, file),
                    functools.partial(self._on_compiled, file),
                )

    def _end_compile(self, file: Path) -> None:
        if running := self._compiles.pop(file, None):
            running.close()
        self._adapter.progress.end(str(file))

    def _on_note(self, file: Path, text: str) -> None:
        # The rest are said when the session takes the overlay from the cache.
        if is_progress(text):
            self._adapter.progress.show(str(file), text)

    def _on_compiled(self, file: Path, failure: str | None) -> None:
        """This can come in the middle of other work, so it only takes note."""
        self._outcomes[file] = failure

    def cancel_compile(self, work: str) -> None:
        if Path(work) in self._compiles:
            self._outcomes[Path(work)] = "its compile was cancelled. Set it again to retry."

    def settle(self) -> None:
        """Make those whose files are ready, and tell the editor of each that has changed."""
        while self._outcomes:
            file, failure = self._outcomes.popitem()
            self._end_compile(file)
            for entry in [each for each in self._entries if each.awaited_file == file]:
                if failure:
                    entry.awaited_file, entry.problem = None, failure
                else:
                    self._make(entry, may_wait=False)
            if failure:
                self._adapter.say(f"No breakpoint in {file.name} is set: {for_editor(failure)}")
            self._keep_compiling()
        for entry in self._entries:
            if (now := self._describe(entry)) != entry.told:
                entry.told = now
                self._adapter.connection.event("breakpoint", reason="changed", breakpoint=now)

    def close(self) -> None:
        for file in list(self._compiles):
            self._end_compile(file)

    # Telling.

    def _describe(self, entry: _Entry) -> Message:
        session, made, problem = self._adapter.session, entry.made, entry.problem
        described: Message = {"id": entry.id}
        if entry.awaited_file:
            problem = f"pending until {entry.awaited_file.name} is compiled"
        elif made and made not in session.breakpoints.all:
            problem = "it has ended"
        elif made:
            problem = session.main.placement.why_not_placed(made)
            if isinstance(made.target, Line) and isinstance(entry.wish.where, Location):
                described["line"] = self._adapter.line_out(made.target.line)
            elif isinstance(made.target, OperatorCall) and made.target.is_pending and not made.hits:
                described["message"] = "not torch's own; it is hit if the script defines it"
        if problem:
            reason = "pending" if problem.startswith("pending") else "failed"
            described |= {"message": for_editor(problem), "reason": reason}
        return described | {"verified": not problem}

    def log(self, number: int, values: list[str]) -> None:
        for entry in self._entries:
            if entry.made and entry.made.number == number and entry.wish.log:
                self._adapter.say(LogMessage.parse(entry.wish.log).filled(values))


def _location(where: Location | str, condition: str | None) -> Location:
    location = parse_location(where) if isinstance(where, str) else where
    if not (location.file or location.function):
        raise UsageError("give a function, an operator or FILE:LINE")
    if location.file and Path(location.file).suffix not in (*_PYTHON_SUFFIXES, *NATIVE_SUFFIXES):
        raise UsageError("torchdbg stops in Python and C++ files")
    if location.condition and condition:
        raise UsageError("it has two conditions: one after `if`, and one of the editor's")
    return dataclasses.replace(location, condition=condition or location.condition)
