"""The agent's reach below Python: the mailbox, libtorchdbg_runtime.so, and the kernel."""

import ctypes
import os
import struct
from collections.abc import Callable
from types import FrameType

MAILBOX_SIZE = 1 << 20
_PR_SET_PTRACER = 0x59616D61

_Callback = ctypes.PYFUNCTYPE(None)
_TraceFunction = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.py_object, ctypes.c_int, ctypes.c_void_p
)
# A handle of our own, so that setting types here changes nothing for the script.
_python = ctypes.PyDLL(None)
_libc = ctypes.CDLL(None)


class _Interpreter(ctypes.Structure):
    """Field for field the same as Interpreter in csrc/runtime/runtime.cpp."""

    _fields_ = [
        (name, ctypes.c_void_p)
        for name in (
            "fetch_error",
            "restore_error",
            "read_mailbox",
            "first_thread",
            "next_thread",
            "set_trace",
        )
    ]


def _address(function: object) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]


class Runtime:
    def __init__(self, path: str, on_mail: Callable[[bytes], None]) -> None:
        self._library = ctypes.PyDLL(path)
        self._mailbox = ctypes.create_string_buffer(MAILBOX_SIZE)
        self._read_mailbox = _Callback(lambda: on_mail(self._mail()))
        self._trace_functions: dict[object, object] = {}
        table = _Interpreter.in_dll(self._library, "torchdbg_interpreter")
        table.fetch_error = _address(_python.PyErr_Fetch)
        table.restore_error = _address(_python.PyErr_Restore)
        table.read_mailbox = _address(self._read_mailbox)
        table.first_thread = _address(_python.PyInterpreterState_ThreadHead)
        table.next_thread = _address(_python.PyThreadState_Next)
        table.set_trace = _address(getattr(_python, "_PyEval_SetTrace", None))

    def addresses(self) -> dict[str, int | None]:
        return {
            "wake": _address(self._library.torchdbg_wake),
            "mailbox": ctypes.addressof(self._mailbox),
            "mailbox_size": MAILBOX_SIZE,
        }

    def _mail(self) -> bytes:
        (size,) = struct.unpack_from("<I", self._mailbox)
        return bytes(memoryview(self._mailbox)[4 : 4 + size])

    def trace_threads(self, function: Callable[[int, FrameType, int, int], int]) -> None:
        """Give every thread a C-level trace function. Python 3.11 has no public way."""
        pointer = self._trace_functions.setdefault(function, _TraceFunction(function))
        _python.PyInterpreterState_Get.restype = ctypes.c_void_p
        interpreter = ctypes.c_void_p(_python.PyInterpreterState_Get())
        self._library.torchdbg_trace_threads(interpreter, pointer)


def admit_tracer(pid: int) -> None:
    """Let a process and its descendants attach under Yama; -1 admits any, and 0 none."""
    # Without Yama this fails, and is not needed.
    _libc.prctl(_PR_SET_PTRACER, ctypes.c_long(pid), *[ctypes.c_long(0)] * 3)


def load_library(path: str) -> None:
    ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL)


def interrupt_thread(ident: int) -> None:
    _python.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(KeyboardInterrupt))


def object_at(address: int | None) -> object:
    return ctypes.cast(address, ctypes.py_object).value if address else None


def store_locals(frame: FrameType, changed: object) -> None:
    """Copy f_locals back into the frame. From Python 3.13 it writes through by itself."""
    if isinstance(changed, dict):
        _python.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
