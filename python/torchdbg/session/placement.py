"""Keeping one process's real breakpoints in line with the user's."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Halt
from torchdbg.gdb.mi import GdbError
from torchdbg.overlay.model import Overlay
from torchdbg.session.breakpoints import Breakpoint, NativeFunction, NativeLine, PythonLine
from torchdbg.session.new_threads import NewThreads
from torchdbg.session.overlays import Overlays
from torchdbg.symbols.binary import open_binary
from torchdbg.symbols.functions import find_functions

if TYPE_CHECKING:
    from torchdbg.session.process import Process


@dataclass
class _Placed:
    # Addresses for a function. For a line, gdb finds them.
    where: frozenset[int] | NativeLine
    condition: str | None
    gdb_numbers: list[int]


class Placement:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.overlays = Overlays(process, self.update_held)
        self._new_threads = NewThreads(process)
        self._placed: dict[int, _Placed] = {}

    def why_not_placed(self, breakpoint: Breakpoint) -> str | None:
        target = breakpoint.target
        if isinstance(target, PythonLine) or breakpoint.number in self._placed:
            return None
        for overlay in target.overlays if isinstance(target, NativeLine) else ():
            if overlay in self.overlays.failed:
                return f"cannot be hit: {self.overlays.failed[overlay]}"
        return "pending until its code is loaded"

    @property
    def _native_wanted(self) -> list[Breakpoint]:
        process = self._process
        enabled = process.breakpoints.enabled if process.is_main else []
        return [each for each in enabled if not isinstance(each.target, PythonLine)]

    def update(self) -> None:
        process, agent = self._process, self._process.agent
        if agent:
            agent.update(
                skip_libraries=process.settings.skip_libraries,
                breakpoints=[
                    {
                        "number": each.number,
                        "condition": each.condition,
                        "file": str(each.target.file),
                        "line": each.target.line,
                        "last_line": each.target.last_line,
                        "at_entry": each.target.at_entry,
                    }
                    for each in process.breakpoints.enabled
                    if isinstance(each.target, PythonLine)
                ],
            )
        if process.native_stops.native is None:
            return
        if agent and agent.has_torch and process.python_stops.can_answer:
            self.overlays.load_through_agent(self._overlays_wanted())
        with process.native.held():
            self.update_held()

    def _overlays_wanted(self) -> list[Overlay]:
        lines = (each.target for each in self._native_wanted if isinstance(each.target, NativeLine))
        return list({overlay: None for each in lines for overlay in each.overlays})

    def update_held(self) -> None:
        native, agent = self._process.native, self._process.agent
        enabled = self._process.breakpoints.enabled
        self._new_threads.watch(any(isinstance(each.target, PythonLine) for each in enabled))
        wanted = self._native_wanted
        if not (wanted or self._placed or self.overlays.is_waiting):
            native.watch_libraries(False)
            return
        self.overlays.install(self._overlays_wanted())
        places = {each.number: (self._where(each), each.condition) for each in wanted}
        for number, placed in list(self._placed.items()):
            if places.get(number) != (placed.where, placed.condition):
                native.debugger.request("delete", numbers=self._placed.pop(number).gdb_numbers)
        for number, (where, condition) in places.items():
            if where and number not in self._placed:
                self._placed[number] = _Placed(where, condition, self._insert(where, condition))
        # An agent tells us when torch is in, at a better moment and for less.
        missing = any(self._lacks_library(each) for each in wanted)
        native.watch_libraries(missing and (agent is None or agent.has_torch))

    def _lacks_library(self, breakpoint: Breakpoint) -> bool:
        modules, target = self._process.native.unwinder.modules, breakpoint.target
        if isinstance(target, NativeFunction):
            return not all(modules.of(path) for path, _ in target.entries)
        return isinstance(target, NativeLine) and modules.of(target.overlays[0].host) is None

    def _where(self, breakpoint: Breakpoint) -> frozenset[int] | NativeLine | None:
        target = breakpoint.target
        if isinstance(target, NativeLine):
            return None if set(target.overlays).isdisjoint(self.overlays.installed) else target
        assert isinstance(target, NativeFunction)
        entries = set(target.entries)
        for overlay in self.overlays.installed:
            if own := find_functions(open_binary(overlay.library), target.name):
                # A call enters both the wheel's function and ours, and should stop once.
                entries -= {(overlay.host, each.entry) for each in overlay.redirects}
                entries |= {(overlay.library, each.address) for each in own}
        modules = self._process.native.unwinder.modules
        loaded = ((modules.of(path), address) for path, address in entries)
        return frozenset(module.bias + address for module, address in loaded if module)

    def _insert(self, where: frozenset[int] | NativeLine, condition: str | None) -> list[int]:
        native = self._process.native
        request = native.debugger.request
        if isinstance(where, NativeLine):
            numbers = [request("break_at_line", file=str(where.file), line=where.line)]
        else:
            for module in filter(None, map(native.unwinder.modules.at, where)):
                if module.binary.has_debug_info:
                    native.unwinder.prepare(module)
            numbers = [request("break_at_function", address=each) for each in sorted(where)]
        if condition:
            self._process.inspector.prepare_gdb()
            for number in numbers:
                # gdb only sifts the hits, which is quicker there. It cannot with Python's names.
                with contextlib.suppress(GdbError):
                    request("set_condition", number=number, condition=condition)
        return numbers

    def hits(self, halt: Halt) -> list[int]:
        """The user's breakpoints that stop here."""
        return [
            number
            for number, placed in self._placed.items()
            if not set(placed.gdb_numbers).isdisjoint(halt.breakpoints)
            and self._holds(number, placed.condition, halt)
        ]

    def _holds(self, number: int, condition: str | None, halt: Halt) -> bool:
        try:
            return condition is None or self._process.inspector.test(condition, halt.thread.tid)
        except Cancelled:
            return True
        except TorchdbgError as error:
            self._process.note(f"the condition of breakpoint {number} failed: {error}")
            return True
