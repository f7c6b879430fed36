"""Keeping one process's real breakpoints in line with the user's."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Halt
from torchdbg.gdb.mi import GdbError
from torchdbg.operators.calls import Activity
from torchdbg.operators.orders import Orders
from torchdbg.overlay.model import Overlay
from torchdbg.process.memory import Modules
from torchdbg.process.threads import is_ending
from torchdbg.process.torch_install import MAIN_LIBRARY
from torchdbg.session.breakpoints import (
    Breakpoint,
    Elements,
    ExtensionLine,
    NativeFunction,
    NativeLine,
    OperatorCall,
    PythonLine,
    Target,
)
from torchdbg.session.events import Catch
from torchdbg.session.nan_stops import NanStops
from torchdbg.session.new_threads import NewThreads
from torchdbg.session.operator_stops import break_orders
from torchdbg.session.overlays import Overlays
from torchdbg.session.own_libraries import OwnLibraries, own_file
from torchdbg.session.python_stops import StoppedMeanwhile
from torchdbg.session.throws import Throws
from torchdbg.session.watcher import Watcher
from torchdbg.session.watches import Watches
from torchdbg.symbols.binary import open_binary
from torchdbg.symbols.functions import find_functions

if TYPE_CHECKING:
    from torchdbg.session.process import Process


@dataclass(frozen=True)
class _InFile:
    """A line, whose addresses gdb finds, in these overlays or in the file's own library."""

    file: Path
    line: int
    overlays: frozenset[Overlay]


@dataclass
class _Placed:
    where: frozenset[int] | _InFile
    condition: str | None
    gdb_numbers: list[int]


class Placement:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.overlays = Overlays(process, self.update_held)
        self.watcher = Watcher(process)
        self.watches = Watches(process)
        self.throws = Throws(process)
        self._nans = NanStops(process)
        self._new_threads = NewThreads(process)
        self._placed: dict[int, _Placed] = {}
        self._has_failed = False
        self._own = OwnLibraries(process.context.lines, process.note)

    def why_not_placed(self, breakpoint: Breakpoint) -> str | None:
        target = breakpoint.target
        if isinstance(target, PythonLine | Elements) or breakpoint.number in self._placed:
            return None
        if isinstance(target, OperatorCall):
            return f"cannot be hit: {self.watcher.failure}" if self.watcher.failure else None
        if isinstance(target, ExtensionLine) and target.file in self._own.refusals:
            return f"cannot be hit: {self._own.refusals[target.file]}"
        for overlay in target.overlays if isinstance(target, NativeLine) else ():
            if overlay in self.overlays.failed:
                return f"cannot be hit: {self.overlays.failed[overlay]}"
        return None if breakpoint.reached_child else "pending until its code is loaded"

    @property
    def _enabled(self) -> list[Breakpoint]:
        pid, is_chosen = self._process.pid, self._process.is_chosen
        return [
            each
            for each in self._process.breakpoints.enabled
            if (each.target.pid == pid if isinstance(each.target, Elements) else is_chosen)
        ]

    @property
    def _native_wanted(self) -> list[Breakpoint]:
        kinds = NativeLine | NativeFunction | ExtensionLine
        return [each for each in self._enabled if isinstance(each.target, kinds)]

    def want_watcher(self) -> None:
        if not (self.watcher.is_ready or self.watcher.failure):
            self.watcher.is_wanted = True
            _ = self._process.native
            self.update()

    def _needs_watcher(self) -> bool:
        """Other breakpoints need it too: for arguments, for `why`, and for the forward lines."""
        process = self._process
        is_catching = Catch.THROWN in process.settings.catches or self._nans.are_wanted
        return process.context.keeps_counting or is_catching or bool(process.breakpoints.all)

    def _needs_gdb(self) -> bool:
        """A child gets one only when it has something to stop for that the agent cannot see."""
        process, agent, settings = self._process, self._process.agent, self._process.settings
        if not (settings.may_stop and agent and agent.has_torch) or agent.helper:
            return False
        targets = [each.target for each in self._enabled]
        if any(not isinstance(each, PythonLine) for each in targets):
            return True
        if (process.is_chosen and Catch.THROWN in settings.catches) or self._nans.first_wanted():
            return True
        # Autograd's and gloo's threads run a rank's hooks, and only gdb can have them traced.
        if targets and agent.tracing_bytes and process.is_rank:
            return True
        return any(not Modules(process.pid).of(each.library) for each in process.context.edits)

    def update(self) -> None:
        """A child may end at any moment, and its trouble must not cost the others a breakpoint."""
        process = self._process
        try:
            self._update()
        except TorchdbgError as error:
            if process.is_main or isinstance(error, Cancelled):
                raise
            if not (isinstance(error, StoppedMeanwhile) or is_ending(process.pid)):
                self._has_failed = True
                process.note(f"not every breakpoint could be set here: {error}")

    def _update(self) -> None:
        process, agent = self._process, self._process.agent
        if agent:
            agent.update(
                may_stop=process.settings.may_stop,
                skip_libraries=process.settings.skip_libraries,
                catches=sorted(each.value for each in process.settings.catches),
                breakpoints=[
                    {
                        "number": each.number,
                        "condition": each.condition,
                        "logged": each.logged,
                        "file": str(each.target.file),
                        "line": each.target.line,
                        "last_line": each.target.last_line,
                        "at_entry": each.target.at_entry,
                    }
                    for each in self._enabled
                    if isinstance(each.target, PythonLine)
                ],
            )
        self.watcher.is_wanted |= self._needs_watcher()
        can_load = agent and agent.has_torch and process.python_stops.can_answer
        if can_load:
            self.watcher.load_through_agent()
        self.watcher.follow_role()
        if process.native_stops.native is None and (self._has_failed or not self._needs_gdb()):
            return
        if can_load:
            self.overlays.load_through_agent(self._overlays_wanted(Modules(process.pid)))
        with process.native.held():
            self.update_held()

    def _overlays_wanted(self, modules: Modules) -> list[Overlay]:
        wanted = list(self._process.context.edits)
        for target in (each.target for each in self._native_wanted):
            wanted += target.overlays if isinstance(target, NativeLine) else ()
            wanted += self._own.overlays(target, modules)
        return list(dict.fromkeys(wanted))

    def update_held(self) -> None:
        process = self._process
        native, agent = process.native, process.agent
        has_lines = any(isinstance(each.target, PythonLine) for each in self._enabled)
        self._new_threads.watch(has_lines or Catch.RAISED in process.settings.catches)
        self.throws.update_held()
        self._update_watcher()
        wanted = self._native_wanted
        lacks_torch = False
        if agent is None and self.watcher.is_wanted:
            lacks_torch = not native.unwinder.modules.named(MAIN_LIBRARY)
        if not (wanted or self._placed or self.overlays.is_waiting or process.context.edits):
            native.watch_libraries(lacks_torch)
            return
        self.overlays.install(self._overlays_wanted(native.unwinder.modules))
        places = {each.number: (self._where(each.target), each.condition) for each in wanted}
        for number, placed in list(self._placed.items()):
            if places.get(number) != (placed.where, placed.condition):
                native.debugger.request("delete", numbers=self._placed.pop(number).gdb_numbers)
        for number, (where, condition) in places.items():
            if where and number not in self._placed:
                self._place(number, where, condition)
                process.breakpoints.get(number).reached_child |= not process.is_main
        # An agent tells us when torch is in, at a better moment and for less.
        missing = lacks_torch or any(self._lacks_library(each.target) for each in wanted)
        native.watch_libraries(missing and (agent is None or agent.has_torch))

    def _update_watcher(self) -> None:
        process, enabled = self._process, self._enabled
        self.watches.update_held(enabled)
        operators = (each for each in enabled if isinstance(each.target, OperatorCall))
        orders = tuple(o for each in operators for o in break_orders(each, process.context.layout))
        watches = tuple(self.watches.by_operator.values())
        self.watcher.give(Orders(orders, watches, self._nans.first_wanted()))
        if process.agent is None or process.agent.has_torch:
            self.watcher.update_held()

    def _lacks_library(self, target: Target) -> bool:
        modules = self._process.native.unwinder.modules
        if own_file(target):
            return self._own.extension_of(target, modules) is None
        if isinstance(target, NativeFunction):
            return not all(modules.of(path) for path, _ in target.entries)
        return isinstance(target, NativeLine) and not all(map(modules.of, target.hosts))

    def _where(self, target: Target) -> frozenset[int] | _InFile | None:
        unwinder, installed = self._process.native.unwinder, self.overlays.installed
        modules = unwinder.modules
        own = self._own.extension_of(target, modules)
        if isinstance(target, NativeLine) and target.libraries:
            loaded_hosts = list(filter(None, map(modules.of, target.libraries)))
            for module in loaded_hosts:
                unwinder.prepare(module)
            return _InFile(target.file, target.line, frozenset()) if loaded_hosts else None
        if isinstance(target, NativeLine | ExtensionLine):
            ours = target.overlays if isinstance(target, NativeLine) else installed
            overlays = frozenset(o for o in ours if o in installed and o.source == target.file)
            if own and own[1].binary.has_debug_info and not self._own.overlays(target, modules):
                unwinder.prepare(own[0])
            elif not overlays:
                return None
            return _InFile(target.file, target.line, overlays)
        assert isinstance(target, NativeFunction)
        entries = set(target.entries)
        if own:
            entries |= {
                (own[0].path, f.address) for f in find_functions(own[1].binary, target.name)
            }
        for overlay in installed:
            if found := find_functions(open_binary(overlay.library), target.name):
                # A call enters both the wheel's function and ours, and should stop once.
                entries -= {(overlay.host, each.entry) for each in overlay.redirects}
                entries |= {(overlay.library, each.address) for each in found}
        if any(each not in installed for each in self._own.overlays(target, modules)):
            return None  # Its first call loads the overlay, and should stop there.
        loaded = ((modules.of(path), address) for path, address in entries)
        return frozenset(module.bias + address for module, address in loaded if module)

    def _place(self, number: int, where: frozenset[int] | _InFile, condition: str | None) -> None:
        try:
            self._placed[number] = _Placed(where, condition, self._insert(where, condition))
        except GdbError as error:
            # Without an overlay, a line cannot be checked before its library is there.
            if not isinstance(where, _InFile) or where.overlays:
                raise
            self._placed[number] = _Placed(where, condition, [])
            self._process.note(f"breakpoint {number} cannot be hit: {error}")

    def _insert(self, where: frozenset[int] | _InFile, condition: str | None) -> list[int]:
        native = self._process.native
        request = native.debugger.request
        if isinstance(where, _InFile):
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

    def hits(self, halt: Halt, activity: Activity) -> list[int]:
        """The user's breakpoints that stop here."""
        placed = [
            number
            for number, each in self._placed.items()
            if not set(each.gdb_numbers).isdisjoint(halt.breakpoints)
            and not self.overlays.is_replaced(halt.top.pc)
            and self._holds(number, each.condition, halt)
        ]
        conditions = {each.number: each.condition for each in self._enabled}
        operators = [
            number
            for number, is_decided in activity.hits
            if number in conditions
            and (is_decided or self._holds(number, conditions[number], halt))
        ]
        return [*placed, *operators, *self.watches.hits(halt, activity)]

    def _holds(self, number: int, condition: str | None, halt: Halt) -> bool:
        values = self._process.values
        try:
            return condition is None or values.test(condition, halt.thread.tid, number)
        except Cancelled:
            return True
        except TorchdbgError as error:
            self._process.note(f"the condition of breakpoint {number} failed: {error}")
            return True
