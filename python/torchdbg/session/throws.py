"""Stopping as C++ throws a c10::Error, while the frames that found the fault are still there."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from torchdbg.gdb.debugger import Halt
from torchdbg.machine import ARGUMENT_REGISTERS, WORD_SIZE
from torchdbg.process.torch_install import MAIN_LIBRARY
from torchdbg.session.events import Catch, Raised
from torchdbg.symbols.names import short_name
from torchdbg.values import rtti
from torchdbg.values.memory import Memory, ReadError

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_ERROR = "N3c105ErrorE"
_LONGEST_MESSAGE = 20_000


class Throws:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._traps: list[int] = []

    def update_held(self) -> None:
        process, native = self._process, self._process.native
        if Catch.THROWN not in process.settings.catches or not process.is_chosen:
            native.remove_traps(self._traps)
        elif not self._traps and native.unwinder.modules.named(MAIN_LIBRARY):
            owners = native.unwinder.modules.named("libstdc++")
            throws = [native.unwinder.address_of(each, "__cxa_throw") for each in owners]
            self._traps = native.add_traps(throws, lambda _: False)

    def error_at(self, halt: Halt) -> Raised | None:
        if set(self._traps).isdisjoint(halt.breakpoints):
            return None
        request, memory = self._process.native.debugger.request, Memory(self._process.read)
        error, type_info = (
            request("register", thread=halt.thread.number, which=each)
            for each in ARGUMENT_REGISTERS[:2]
        )
        with contextlib.suppress(ReadError):
            if _ERROR in rtti.lineage(memory, type_info):
                name = short_name("_Z" + next(rtti.lineage(memory, type_info)))
                # Its first member is the message, and either kind of string starts with a pointer.
                message = memory.c_string(memory.word(error + WORD_SIZE), _LONGEST_MESSAGE)
                return Raised(Catch.THROWN, name, message)
        return None
