"""The agent's reach below Python: the mailbox, libtorchdbg_runtime.so, and the kernel."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

MAILBOX_SIZE = 1 << 20
_PR_SET_PTRACER = 0x59616D61
_PROT_READ_WRITE, _MAP_SHARED, _MAP_FIXED, _MAP_PRIVATE_ANONYMOUS = 3, 1, 0x10, 0x22

_Callback = ctypes.PYFUNCTYPE(None)
# A handle of our own, so that setting types here changes nothing for the script.
_python = ctypes.PyDLL(None)
_libc = ctypes.CDLL(None)


class _Interpreter(ctypes.Structure):
    """Field for field the same as Interpreter in csrc/runtime/interpreter.h."""

    _fields_ = (
        ("fetch_error", ctypes.c_void_p),
        ("restore_error", ctypes.c_void_p),
        ("read_mailbox", ctypes.c_void_p),
        ("first_thread", ctypes.c_void_p),
        ("next_thread", ctypes.c_void_p),
        ("set_trace", ctypes.c_void_p),
        ("call", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("call_later", ctypes.c_void_p),
        ("none", ctypes.py_object),
        ("on_event", ctypes.py_object),
        ("wanted_events", ctypes.c_ulong),
    )


def _address(function: object) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]


class Runtime:
    def __init__(self, path: str) -> None:
        self.on_mail: Callable[[bytes], None] = lambda _: None
        self.library = ctypes.PyDLL(path)
        self._mailbox = ctypes.create_string_buffer(MAILBOX_SIZE)
        self._read_mailbox = _Callback(lambda: self.on_mail(self._mail()))
        table = self._table = _Interpreter.in_dll(self.library, "torchdbg_interpreter")
        table.fetch_error = _address(_python.PyErr_Fetch)
        table.restore_error = _address(_python.PyErr_Restore)
        table.read_mailbox = _address(self._read_mailbox)
        table.first_thread = _address(_python.PyInterpreterState_ThreadHead)
        table.next_thread = _address(_python.PyThreadState_Next)
        table.set_trace = _address(getattr(_python, "_PyEval_SetTrace", None))
        table.call = _address(_python.PyObject_CallFunction)
        table.release = _address(_python.Py_DecRef)
        table.call_later = _address(_python.Py_AddPendingCall)
        table.none = None
        self._tracing_bytes = [] if hasattr(sys, "monitoring") else self._find_tracing_bytes()

    def _find_tracing_bytes(self) -> list[tuple[int, int]]:
        """What tracing changes in a new thread state, seen on one that is made for the purpose."""
        _python.PyThreadState_New.restype = ctypes.c_void_p
        address = _python.PyThreadState_New(_interpreter())
        state = ctypes.c_void_p(address)
        # It points to its own last member, which starts with the flag that turns tracing on.
        words = (ctypes.c_size_t.from_address(address + at).value for at in range(0, 128, 8))
        size = next((word - address + 4 for word in words if 0 < word - address < 1024), 0)
        before = ctypes.string_at(address, size)
        _python._PyEval_SetTrace(state, self.library.torchdbg_trace, None)
        after = ctypes.string_at(address, size)
        _python.PyThreadState_Clear(state)
        _python.PyThreadState_Delete(state)
        return [(at, byte) for at, byte in enumerate(after) if byte != before[at]]

    def facts(self) -> dict[str, object]:
        """What the debugger needs to reach in."""
        return {
            "tracing_bytes": self._tracing_bytes,
            "wake": _address(self.library.torchdbg_wake),
            "mailbox": ctypes.addressof(self._mailbox),
            "mailbox_size": MAILBOX_SIZE,
        }

    def _mail(self) -> bytes:
        (size,) = struct.unpack_from("<I", self._mailbox)
        return bytes(memoryview(self._mailbox)[4 : 4 + size])

    def trace_threads(
        self, on_event: Callable[[FrameType, int, object], None], events: list[int], shown: object
    ) -> None:
        """Trace every thread, or with no events none. sys.gettrace() will give `shown`."""
        self._table.on_event = on_event
        self._table.wanted_events = sum(1 << event for event in events)
        argument = ctypes.py_object(shown) if events else None
        self.library.torchdbg_trace_threads(_interpreter(), argument)

    def before_excepthook(self, callback: Callable[[tuple[Any, ...]], None]) -> None:
        """It gets the hook, and then the hook's arguments."""
        self._before_excepthook = ctypes.py_object(callback)
        _python.PySys_AddAuditHook(self.library.torchdbg_audit, self._before_excepthook)

    def before_kill(self, callback: Callable[[tuple[int, ...]], None]) -> None:
        """It gets the process or group, and the signal."""
        self._before_kill = ctypes.py_object(callback)
        _python.PySys_AddAuditHook(self.library.torchdbg_audit_kills, self._before_kill)

    def take_slots(self, on_openmp: Callable[[], None]) -> None:
        """Hear of throws, and of OpenMP's first threads. The caller keeps `on_openmp` alive."""
        self.library.torchdbg_take_slots(ctypes.py_object(on_openmp))


def _interpreter() -> ctypes.c_void_p:
    _python.PyInterpreterState_Get.restype = ctypes.c_void_p
    return ctypes.c_void_p(_python.PyInterpreterState_Get())


def admit_tracer(pid: int) -> None:
    """Let a process and its descendants attach under Yama; -1 admits any, and 0 none."""
    # Without Yama this fails, and is not needed.
    _libc.prctl(_PR_SET_PTRACER, ctypes.c_long(pid), *[ctypes.c_long(0)] * 3)


def map_file(descriptor: int, size: int, address: int | None) -> int:
    """Shared and writable, or anonymous for -1. Python's mmap would keep a descriptor."""
    flags = (_MAP_PRIVATE_ANONYMOUS if descriptor < 0 else _MAP_SHARED) | (
        (address and _MAP_FIXED) or 0
    )
    _libc.mmap.restype = ctypes.c_ssize_t
    where, length, offset = ctypes.c_void_p(address), ctypes.c_size_t(size), ctypes.c_long(0)
    mapped: int = _libc.mmap(where, length, _PROT_READ_WRITE, flags, descriptor, offset)
    if mapped == -1:
        raise OSError("cannot map a file")
    return mapped


def load_library(path: str) -> None:
    ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL)


def start_watcher(path: str, setup: str) -> None:
    if not ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL).torchdbg_watch(os.fsencode(setup)):
        raise RuntimeError("this torch lacks a function that the watcher needs")


def interrupt_thread(ident: int) -> None:
    _python.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(KeyboardInterrupt))


def store_locals(frame: FrameType, changed: object) -> None:
    """Copy f_locals back into the frame. From Python 3.13 it writes through by itself."""
    if isinstance(changed, dict):
        _python.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
