"""The C++ stacks that csrc/runtime/slots.cpp has kept of the last few throws."""

import ctypes
import os

from ..runtime import Runtime

_KEPT = 16
_libc = ctypes.PyDLL(None)


class _Throw(ctypes.Structure):
    _fields_ = (
        ("serial", ctypes.c_int64),
        ("depth", ctypes.c_int64),
        ("callers", ctypes.c_size_t * 128),
        ("message", ctypes.c_char * 256),
    )


class _Whereabouts(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("base", ctypes.c_size_t), ("rest", ctypes.c_size_t * 2))


def _locate(address: int) -> tuple[str, int]:
    found = _Whereabouts()
    _libc.dladdr(ctypes.c_size_t(address), ctypes.byref(found))
    return os.fsdecode(found.file or b""), address - found.base


def throw_of(message: str, runtime: Runtime) -> list[tuple[str, int]]:
    """The library and offset of each call, from the throw of this message down to Python."""
    kept = (_Throw * _KEPT).in_dll(runtime.library, "torchdbg_throws")
    matching = {each.serial: each for each in kept if each.serial and _says(message, each)}
    if not matching:
        return []
    # An error may be caught and thrown anew, in more words. The first throw knew the most.
    serial = max(matching)
    while serial - 1 in matching and matching[serial - 1].message != matching[serial].message:
        serial -= 1
    python = _locate(ctypes.cast(_libc.PyErr_Fetch, ctypes.c_void_p).value or 0)[0]
    calls = []
    for address in matching[serial].callers[1 : matching[serial].depth]:
        call = _locate(address - 1)
        if call[0] == python:
            break
        calls.append(call)
    return calls


def _says(message: str, throw: _Throw) -> bool:
    # On the way to Python, torch renames tensor types.
    start = throw.message.decode(errors="ignore").strip().partition("\n")[0]
    for name in ("Variable[", "CPU", "CUDA"):
        start = start if start in message or len(start) < 20 else start.partition(name)[0]
    return bool(start) and start in message
