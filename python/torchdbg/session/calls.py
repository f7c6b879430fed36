"""Having a stopped thread call one function on its way, through csrc/runtime/call_stub.S."""

import contextlib
import os
import struct
from collections.abc import Callable

from torchdbg.errors import TorchdbgError
from torchdbg.gdb.debugger import Halt, NativeFrame, Thread
from torchdbg.machine import PAGE_SIZE, StubCall
from torchdbg.session.native import Native

# Given the function's result and, if that was 0, the second function's.
OnReturn = Callable[[int, int], None]


def divert(
    native: Native,
    thread: Thread,
    top: NativeFrame,
    function: int,
    on_return: OnReturn,
    text: str = "",
    number: int = 0,
    on_zero: int = 0,
) -> None:
    """When the process next runs, the thread calls `function(text, number)` and comes back.

    All threads run meanwhile, so the call can wait for their locks. Our traps at the thread's
    present place hear of it again afterwards, but gdb steps over the user's breakpoints there.
    """
    call = StubCall(top.pc, top.sp)
    debugger = native.debugger
    stub = _room_for_stub(native)
    frame = call.frame(function, os.fsencode(text), number, on_zero)
    debugger.write([(stub, call.CODE), (call.stub_sp, frame)])

    def returned(_halt: Halt) -> bool:
        results = bytes.fromhex(debugger.request("read", address=call.results_address, size=16))
        debugger.request("move", thread=thread.number, pc=call.pc, sp=call.sp)
        native.remove_traps(traps)
        native.diverted.discard(thread.number)
        on_return(*struct.unpack("<2Q", results))
        if thread.number not in native.diverted and (again := native.trap_at(thread, top)):
            native.run_traps(again)
        return True

    traps = native.add_traps([stub + call.RETURN_OFFSET], returned, thread)
    debugger.request("move", thread=thread.number, pc=stub, sp=call.stub_sp)
    native.diverted.add(thread.number)


def _room_for_stub(native: Native) -> int:
    """Code is mapped in whole pages, so most libraries end with executable bytes to spare."""
    modules = native.unwinder.modules
    # These are never unloaded.
    for module in (
        *modules.named("libc.so", "ld-", "libm.so"),
        *modules.named("libc10", "libtorch"),
    ):
        with contextlib.suppress(TorchdbgError):
            end = module.bias + max(s.address + s.size for s in module.binary.code_segments)
            if -end % PAGE_SIZE >= len(StubCall.CODE) and module.start < end < module.end:
                return end
    raise TorchdbgError("no library has room for the code that makes a call")
