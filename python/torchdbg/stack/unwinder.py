"""Native frames from gdb, which is given each library only when a stack reaches it."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Debugger, NativeFrame, Thread
from torchdbg.gdb.mi import GdbError
from torchdbg.operators.wire import LIBRARY
from torchdbg.process.core_file import Dumped
from torchdbg.process.memory import Module, Modules
from torchdbg.stack.folding import DISPATCHER, INTERPRETER, native_fold
from torchdbg.stack.frames import Frame
from torchdbg.stack.reader import find_interpreter
from torchdbg.symbols.names import short_name, shorten
from torchdbg.symbols.unwind import unwind_copy

MOST_FRAMES = 100_000


def enter(debugger: Debugger, pid: int) -> None:
    """Have gdb hold the process, or open the core that stands for it."""
    if isinstance(pid, Dumped):
        program = Modules(pid).program
        is_usable = program and not program.is_stale
        debugger.open_core(pid.core.plain_name, str(pid.core.program) if is_usable else None)
    else:
        debugger.attach(pid)


class Unwinder:
    """Use it only while gdb holds the process."""

    def __init__(self, debugger: Debugger, pid: int, before_lines: Callable[[], None]) -> None:
        self._debugger = debugger
        self._before_lines = before_lines
        self._pid = pid
        self._modules: Modules | None = None
        self._changes_seen = 0
        self._known: set[Module] = set()
        self._stand_ins: set[Module] = set()

    def turn_to(self, pid: int) -> None:
        """gdb holds another process now. What that has at the same addresses is kept."""
        self._pid, self._modules = pid, None
        self._known = set(self._stand_ins)
        for name in ("_program", "interpreter"):
            vars(self).pop(name, None)
        _ = self.modules

    @property
    def modules(self) -> Modules:
        if self._modules is None or self._changes_seen != self._debugger.mi.library_changes:
            self._changes_seen = self._debugger.mi.library_changes
            self._modules = Modules(self._pid)
            self._drop_stand_ins(self._stand_ins.difference(self._modules.all))
        return self._modules

    @functools.cached_property
    def _program(self) -> Module | None:
        return self.modules.program

    @functools.cached_property
    def interpreter(self) -> Module | None:
        return find_interpreter(self.modules, self._program)

    def address_of(self, module: Module | None, name: str) -> int:
        address = module.binary.address_of(name) if module else None
        if module is None or address is None:
            raise TorchdbgError(f"pid {self._pid} has no symbol {name}")
        return module.bias + address

    def prepare(self, module: Module) -> None:
        """Give gdb the module: all of it if it has lines worth having, else its unwind tables."""
        if module not in self._known:
            self.notice_symbols()  # gdb reads libc and the loader unasked.
        if module in self._known:
            return
        if module.path.is_absolute():  # gdb reads the kernel's vDSO by itself.
            if module.binary.has_debug_info and not self._is_pythons(module):
                self._before_lines()
                self._debugger.request("load_library", address=module.start)
            else:
                copy = unwind_copy(module.binary)
                self._debugger.request("add_symbols", path=str(copy), bias=module.bias)
                self._stand_ins.add(module)
        self._known.add(module)

    def make_way_for_symbols(self) -> None:
        """Before the user loads real symbols, which our stand-ins would overlap."""
        self._drop_stand_ins(set(self._stand_ins))

    def notice_symbols(self) -> None:
        loaded = {Path(name).resolve() for name in self._debugger.request("symbol_files") if name}
        # gdb does not check that a core's libraries are those on disk.
        self._known.update(e for e in self.modules.all if e.path in loaded and not e.is_stale)

    def _drop_stand_ins(self, modules: set[Module]) -> None:
        for module in modules:
            with contextlib.suppress(GdbError):
                self._debugger.request("remove_symbols", address=(module.start + module.end) // 2)
        self._stand_ins -= modules
        self._known -= modules

    def _is_pythons(self, module: Module) -> bool:
        is_core = module in (self.interpreter, self._program)
        return is_core or module.path.parent.name == "lib-dynload"

    def walk(self, thread: Thread, limit: int = MOST_FRAMES) -> tuple[list[NativeFrame], list[str]]:
        """The frames, and why they stop short if they do."""
        while True:
            ranges = [(module.start, module.end) for module in self._known]
            frames, problem = self._debugger.frames(thread, ranges, limit)
            last = frames[-1].pc if frames else 0
            if problem or any(start <= last < end for start, end in ranges):
                break
            if self.modules.at(last) is None:
                self._modules = None  # It may have been mapped without the loader.
            module = self.modules.at(last)
            if module is None:
                problem = f"the code at {last:#x} belongs to no library"
                break
            try:
                self.prepare(module)
            except Cancelled:
                raise
            except TorchdbgError as error:
                problem = str(error)
                break
        if len(frames) == MOST_FRAMES:
            problem = f"it has more than {MOST_FRAMES} frames"
        return frames, [f"the native stack is cut short: {problem}"] if problem else []

    def describe(self, native: NativeFrame) -> Frame:
        if native.is_signal_handler:
            return Frame("<signal handler called>", is_python=False, native=native)
        # A caller's pc is just past its call, which may be the last thing in the function.
        address = native.pc - (native.level > 0)
        module = self.modules.at(address)
        function = shorten(native.function) if native.function else None
        if module and (function is None or "::" not in function):
            # gdb leaves the scope off a lambda's name.
            function = self._name_at(module, address, function)
        function = function or f"{native.pc:#x}"
        is_interpreter = module is not None and module in (self.interpreter, self._program)
        # The watcher is installed without the names of its inner functions.
        fold = DISPATCHER if module and module.path.name == LIBRARY.name else None
        return Frame(
            function,
            is_python=False,
            file=native.file,
            line=native.line,
            library=module.path if module else None,
            fold=INTERPRETER if is_interpreter else fold or native_fold(function, native.file),
            native=native,
        )

    @staticmethod
    def _name_at(module: Module, address: int, partial: str | None) -> str | None:
        try:
            offset = address - module.bias
            symbol = module.binary.index.at(offset)
        except TorchdbgError:
            return partial
        name = short_name(symbol.name) if symbol else f"{module.path.name}+{offset:#x}"
        # An inlined function has no symbol of its own.
        return name if partial is None or name.endswith((partial, "}")) else partial
