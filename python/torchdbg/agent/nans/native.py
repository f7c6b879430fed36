"""Starting the native check, and telling it what operators do not show."""

import ctypes
import os
from typing import Any

from ..recorder.record import Record
from ..runtime import start_watcher


class Told(ctypes.Structure):
    """Field for field the same as Told in csrc/nan/progress.h."""

    _fields_ = (
        ("steps", ctypes.c_int64),
        ("has_optimizer", ctypes.c_int64),
        ("is_stepping", ctypes.c_int64),
        ("is_compiled", ctypes.c_int64),
        ("record", ctypes.c_void_p),
        ("record_size", ctypes.c_int64),
    )


class NativeCheck:
    def __init__(self, library: str, setup: str, file: str, record: Record) -> None:
        start_watcher(library, setup)
        self._library = ctypes.PyDLL(library)
        self.told = Told.in_dll(self._library, "torchdbg_nan_told")
        self.told.record, self.told.record_size = ctypes.addressof(record), ctypes.sizeof(record)
        self._library.torchdbg_nan_report(os.fsencode(file))

    def reached(self, sink: int, tensor: Any) -> None:
        self._library.torchdbg_nan_sink(ctypes.c_void_p(tensor._cdata), sink)
