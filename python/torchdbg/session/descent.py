"""`step` across the dispatcher: into an operator's implementation, and on into its kernel.

While a step is under way, its thread is stopped at each operator and at the doors that lead out
of the current function. The first that leads to code gets that code's lines, and ends the step.
Whatever else drives the step, the agent or a plan, takes these halts as it takes any other.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Halt, NativeFrame, Thread
from torchdbg.machine import RESULT_REGISTER
from torchdbg.operators.calls import Activity, Call
from torchdbg.operators.wire import Event, Scope
from torchdbg.process.memory import Module, Modules
from torchdbg.session import doors
from torchdbg.session.events import Reason
from torchdbg.values.memory import Memory

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_TRIVIAL = re.compile(
    r"profiler::|aten::(is_\w+|resolve_(conj|neg)|result_type|promote_types|can_cast|stride"
    r"|sym_\w+|(sparse_|dense_)dim|_nnz|_has_\w+|lift_fresh|retains_grad|_use_\w+|_fw_primal)$"
)


class Descent:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._ident = 0
        self._traps: list[int] = []
        self._has_extensions = False
        # The operator whose implementation is awaited, and the traps on those that it has.
        self._awaited: Call | None = None
        self._implementation_traps: list[int] = []
        self._is_committed = False
        self._arrival: Callable[[Halt], None] | None = None

    # Beginning and ending.

    def begin_in_python(self, tid: int, ident: int) -> None:
        """It needs gdb's attention only the first time, or if there are extensions."""
        process = self._process
        self._begin(ident)
        process.placement.want_watcher()
        if entries := doors.extension_functions(process, Modules(process.pid)):
            with process.native.held():
                self._add(entries, self._on_door, process.inspector.thread(tid))
        self._has_extensions = bool(entries)

    def begin(self, thread: Thread, frame: NativeFrame) -> None:
        """In a native stop."""
        process = self._process
        watcher, modules = process.placement.watcher, process.native.unwinder.modules
        self._begin(thread.ident)
        process.placement.want_watcher()
        own = doors.extension_functions(process, modules)
        self._has_extensions = bool(own)
        self._add(doors.kernel_choosers(modules), self._on_chooser, thread)
        if (activity := watcher.activity(thread.ident)).events:
            self._add(own, self._on_door, thread)
            call = activity.calls[-1]
            if not (Event.ENDING in activity.events or doors.is_given_wrappers(process, call)):
                self._await(call, thread)
        else:
            entries = {*own, *doors.within_reach(process, frame.pc - (frame.level > 0))}
            self._add(sorted(entries - {frame.pc}), self._on_door, thread)

    def _begin(self, ident: int) -> None:
        self.end()
        self._ident = ident
        self._process.placement.watcher.stop_thread(ident, Event.START)

    def end(self) -> None:
        process = self._process
        process.placement.watcher.stop_no_thread()
        self._ident, self._awaited, self._arrival, self._is_committed = 0, None, None, False
        if self._traps or self._implementation_traps:
            with process.native.held():
                process.native.remove_traps(self._traps)
                process.native.remove_traps(self._implementation_traps)

    def _add(self, addresses: list[int], trap: Callable[[Halt], bool], thread: Thread) -> None:
        if addresses:
            self._traps += self._process.native.add_traps(addresses, trap, thread)

    # Operators.

    def on_halt(self, halt: Halt, activity: Activity) -> bool:
        """Return whether the step has ended here."""
        if self._arrival:
            self._arrival(halt)
            return True
        if halt.thread.ident != self._ident:
            return False
        if Event.END in activity.events and self._awaited:
            has_thrown = Event.THROWN in activity.events
            what = "raised an error before it reached" if has_thrown else "was answered without"
            self._process.note(f"{self._awaited.title} {what} its C++ implementation")
            self._process.native.remove_traps(self._implementation_traps)
            self._process.placement.watcher.stop_thread(self._ident, Event.START)
            self._awaited = None
        is_new = Event.START in activity.events and not self._awaited
        if not is_new or _TRIVIAL.match(activity.calls[-1].name):
            return False
        call = activity.calls[-1]
        if doors.is_given_wrappers(self._process, call):
            return False
        if self._await(call, halt.thread) or self._has_extensions:
            return False
        self._awaited = call
        self._stop(
            halt, "Its implementation is not known by name. `step` goes on to what it calls."
        )
        return True

    def _await(self, call: Call, thread: Thread) -> bool:
        process = self._process
        entries = doors.implementations(process, call) if call.scope is Scope.OPERATOR else []
        if entries:
            self._implementation_traps = process.native.add_traps(entries, self._enter, thread)
            process.placement.watcher.stop_thread(self._ident, Event.END, call.depth)
            self._awaited = call
        return bool(entries)

    # Doors. Those that are passed on the way to an implementation are the dispatcher's business.

    def _on_door(self, halt: Halt) -> bool:
        return not self._awaited and self._enter(halt)

    def _on_chooser(self, halt: Halt) -> bool:
        if not (self._awaited or self._is_committed):
            caller = Memory(self._process.read).word(halt.top.sp)
            self._add([caller], self._on_chosen, halt.thread)
        return False

    def _on_chosen(self, halt: Halt) -> bool:
        request = self._process.native.debugger.request
        kernel = request("register", thread=halt.thread.number, which=RESULT_REGISTER)
        self._add([kernel], self._enter, halt.thread)
        return False

    def _enter(self, halt: Halt) -> bool:
        """At a function's first instruction. Return whether the thread was sent elsewhere."""
        module = self._process.native.unwinder.modules.at(halt.top.pc)
        if module is None or self._is_committed or self._arrival or not self._ident:
            return False
        try:
            return self._go_to_lines(halt, module)
        except TorchdbgError as error:
            reason = "the compile was interrupted" if isinstance(error, Cancelled) else str(error)
        if module.binary.has_debug_info:
            return self._land(halt, module, halt.top.pc)
        self._arrival = lambda at: self._stop(at, f"There are no lines here: {reason}")
        return False

    def _go_to_lines(self, halt: Halt, module: Module) -> bool:
        process, lines = self._process, self._process.context.lines
        overlays, extension = process.placement.overlays, lines.extensions.of(module)
        function = module.binary.index.at(halt.top.pc - module.bias)
        if function is None:
            raise TorchdbgError(f"{module.path.name} has no symbol for it")
        if extension:
            files = [(f, "") for each, f in extension.functions if each.address == function.address]
            has_lines = extension.is_debug_build and not any(f in lines.in_use for f, _ in files)
        else:
            has_lines = module.binary.has_debug_info
            files = [] if has_lines else lines.files_of(module.binary, function)
        if has_lines or not files:
            return self._land(halt, module, halt.top.pc)

        overlay, own = lines.function_in(files, function, module.path if extension else None)
        if overlay in overlays.failed:
            raise TorchdbgError(overlays.failed[overlay])
        if overlay not in overlays.installed:
            if not overlays.load_here(overlay, halt.thread, halt.top):
                raise TorchdbgError("no code can be loaded while a library is starting up")
            return True  # It comes back to this door.
        library = process.native.unwinder.modules.of(overlay.library)
        assert library is not None
        return self._land(halt, library, library.bias + own.address)

    def _land(self, halt: Halt, module: Module, entry: int) -> bool:
        """Nothing of the function has run, so its twin in an overlay can take the call over."""
        native = self._process.native
        native.unwinder.prepare(module)
        body = native.debugger.request("body_of", address=entry)
        self._is_committed = True
        if body == entry:
            self._on_body(halt)
        else:
            self._add([body], self._on_body, halt.thread)
        if entry != halt.top.pc:
            native.debugger.request("move", thread=halt.thread.number, pc=entry, sp=halt.top.sp)
        return entry != halt.top.pc

    def _on_body(self, _: Halt) -> bool:
        self._arrival = self._stop
        return False

    def _stop(self, halt: Halt, detail: str | None = None) -> None:
        stops, entered = self._process.native_stops, self._awaited
        top = self._process.native.unwinder.walk(halt.thread, 1)[0][0]
        stops.stop_at(Reason.STEP, halt.thread, top, detail=detail, entered=entered)
