"""Our side of the operator watcher in one process."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Halt
from torchdbg.operators import tally, wire
from torchdbg.operators.calls import Activity, CallReader
from torchdbg.operators.orders import Orders
from torchdbg.operators.wire import Control, Event
from torchdbg.process.memory import Modules, write_memory
from torchdbg.process.torch_install import MAIN_LIBRARY
from torchdbg.session import calls
from torchdbg.session.loading import load_library
from torchdbg.values.memory import Memory

if TYPE_CHECKING:
    from torchdbg.session.process import Process

# Every dispatch asks this whether anyone is watching, so it is a safe point that comes in time.
_ASKS_FOR_CALLBACKS = "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE"


class Watcher:
    """It is loaded when it is first wanted: by the agent if that is parked, or else by a trap."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.is_wanted = False
        self.failure: str | None = None
        self._reader: CallReader | None = None
        self._addresses: dict[str, int] = {}
        self._load_traps: list[int] = []
        self._stop_traps: list[int] = []
        self._orders, self._written = Orders(), Orders()
        self._arena_used = 0
        self._step: tuple[int, Event, int] = (0, Event.NONE, 0)

    @property
    def reader(self) -> CallReader:
        assert self._reader is not None
        return self._reader

    @property
    def is_ready(self) -> bool:
        """Whether it can stop the process."""
        return bool(self._stop_traps)

    # Getting it in.

    def _setup_text(self) -> str:
        context = self._process.context
        return wire.setup_text(context.probed, context.folder, context.trace_limit)

    def load_through_agent(self) -> None:
        """Call while the agent is parked, and torch is loaded."""
        if self.is_wanted and not (self._reader or self.failure):
            try:
                text = self._setup_text()
                self._process.python_stops.ask("watch", path=str(wire.LIBRARY), text=text)
                self._locate()
            except Cancelled:
                raise
            except TorchdbgError as error:
                self._fail(str(error))

    def update_held(self) -> None:
        native = self._process.native
        if self._reader:
            native.remove_traps(self._load_traps)
            self._set_stop_trap()
        elif self.is_wanted and not (self.failure or self._load_traps):
            for library in native.unwinder.modules.named(MAIN_LIBRARY):
                try:
                    self._setup_text()
                    entry = native.unwinder.address_of(library, _ASKS_FOR_CALLBACKS)
                    self._load_traps = native.add_traps([entry], self._on_dispatch)
                except Cancelled:
                    raise
                except TorchdbgError as error:
                    self._fail(str(error))

    def _set_stop_trap(self) -> None:
        if not self._stop_traps:
            stop = self._addresses["torchdbg_stop"]
            self._stop_traps = self._process.native.add_traps([stop], lambda _: False)

    def _on_dispatch(self, halt: Halt) -> bool:
        process, native = self._process, self._process.native

        def on_loaded(complaint: str | None) -> None:
            if self._reader or self.failure:
                return  # Another thread was quicker.
            native.remove_traps(self._load_traps)
            if complaint:
                self._fail(complaint)
                return
            self._locate()
            self._set_stop_trap()
            start, text = self._addresses["torchdbg_watch"], self._setup_text()
            calls.divert(native, halt.thread, halt.top, start, self._on_started, text)

        return load_library(
            native, process.read, halt.thread, halt.top, str(wire.LIBRARY), on_loaded
        )

    def _on_started(self, succeeded: int, _: int) -> None:
        if not succeeded:
            self._fail("this torch lacks a function that it needs")

    def _locate(self) -> None:
        process = self._process
        module = Modules(process.pid).of(wire.LIBRARY)
        if module is None:
            raise TorchdbgError("it is not where it was loaded from")
        names = ["torchdbg_control", "torchdbg_stop", "torchdbg_watch"]
        self._addresses = {
            s.name: module.bias + s.address for s in module.binary.index.named(names)
        }
        control, context = self._addresses["torchdbg_control"], process.context
        string_size = context.probed["string_size"]
        self._reader = CallReader(
            Memory(process.read), control, context.layout, string_size, process.inspector.hint_of
        )
        # An earlier session may have counted.
        self._write([(Control.CALLS, bytes(8 * wire.COUNTERS)), (Control.ORDERS, _word(0))])
        self.follow_role()
        self.give(self._orders)
        self.stop_thread(*self._step)

    def _fail(self, reason: str) -> None:
        self.failure = f"operators cannot be watched: {reason}"
        if self._orders != Orders() or self._step[0] or self._process.context.trace_limit:
            self._process.note(self.failure)

    # Orders. The process need not be held for these.

    def _write(self, changes: Iterable[tuple[int, bytes]]) -> None:
        control = self._addresses["torchdbg_control"]
        write_memory(self._process.pid, [(control + at, data) for at, data in changes])

    def follow_role(self) -> None:
        if self._reader:
            self._write([(Control.IS_LEFT_OUT, _word(not self._process.is_chosen))])

    def give(self, orders: Orders) -> None:
        self._orders = orders
        if self._reader is None or orders == self._written:
            return
        arena = self._addresses["torchdbg_control"] + Control.ARENA
        size = len(orders.encode(arena))
        if size > wire.ARENA_SIZE // 4:
            raise TorchdbgError("the conditions on operators are too long; delete some")
        # A thread may still be reading the last ones.
        start = self._arena_used if self._arena_used + size <= wire.ARENA_SIZE else 0
        encoded = orders.encode(arena + start)
        self._write([(Control.ARENA + start, encoded), (Control.ORDERS, _word(arena + start))])
        self._arena_used, self._written = start + size, orders

    def stop_thread(self, ident: int, events: Event, depth: int = 0) -> None:
        """Stop this thread as any operator starts, or as the call at this depth ends."""
        self._step = ident, events, depth
        if self._reader:
            self._write([(Control.STEP_THREAD, struct.pack("<3Q", ident, events, depth))])

    def stop_no_thread(self) -> None:
        if self._step[0]:
            with contextlib.suppress(TorchdbgError):
                self.stop_thread(0, Event.NONE)

    def dismiss(self, keep_counting: bool) -> None:
        """A library cannot safely be unloaded, but this one can take its callbacks out."""
        if self._reader:
            with contextlib.suppress(TorchdbgError):
                self._write([(Control.ORDERS, struct.pack("<3Q", 0, not keep_counting, 0))])

    # What it has seen.

    def activity(self, ident: int) -> Activity:
        with contextlib.suppress(TorchdbgError):
            if self._reader:
                return self._reader.activity(ident)
        return Activity()

    def is_stop(self, pc: int) -> bool:
        return pc == self._addresses.get("torchdbg_stop")

    def event_at(self, halt: Halt) -> Activity:
        """Empty, unless it is the watcher that has stopped the thread."""
        is_new = not set(self._stop_traps).isdisjoint(halt.breakpoints)
        return self.activity(halt.thread.ident) if is_new else Activity()

    def calls_of(self, number: int) -> int:
        """How many calls a breakpoint's operator has had, whatever its condition said."""
        counters = self._addresses["torchdbg_control"] + Control.CALLS
        return Memory(self._process.read).word(counters + 8 * (number % wire.COUNTERS))

    def tally_bytes(self) -> bytes | None:
        if self._reader is None:
            return None
        memory = Memory(self._process.read)
        address = memory.word(self._addresses["torchdbg_control"] + Control.TALLY)
        return memory.read(address, tally.SIZE)


def _word(number: int) -> bytes:
    return struct.pack("<Q", number)
