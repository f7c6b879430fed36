"""Having a stopped thread load a library on its way, for when the agent cannot."""

import os
from collections.abc import Callable

from torchdbg.gdb.debugger import NativeFrame, Thread
from torchdbg.session import calls
from torchdbg.session.native import Native
from torchdbg.values.memory import Memory, Read


def load_library(
    native: Native,
    read: Read,
    thread: Thread,
    top: NativeFrame,
    path: str,
    on_loaded: Callable[[str | None], None],
) -> bool:
    """Return whether it safely can. `on_loaded` gets the loader's complaint, or None."""
    unwinder, modules = native.unwinder, native.unwinder.modules
    loader = modules.named("ld-")
    # torch's own initialisers are running, and its variables are not all set yet.
    if any(modules.at(each.pc) in loader for each in unwinder.walk(thread)[0]):
        return False
    # Before glibc 2.34 these were in libdl.
    owners = modules.named("libc.so", "libc-", "libdl")
    owner = next((each for each in owners if each.binary.address_of("dlopen")), None)
    dlopen, dlerror = (unwinder.address_of(owner, name) for name in ("dlopen", "dlerror"))

    def on_return(handle: int, error_text: int) -> None:
        on_loaded(None if handle else Memory(read).c_string(error_text))

    calls.divert(native, thread, top, dlopen, on_return, path, os.RTLD_NOW, dlerror)
    return True
