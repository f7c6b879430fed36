"""Fatal signals: csrc/runtime/crashes.cpp writes a "crash" entry, and waits to be released."""

import ctypes
import os

from .core import JOURNAL, Recorder
from .record import NOBODY


def start(recorder: Recorder) -> None:
    path = recorder.options.get("crash_file") or os.path.join(recorder.folder, JOURNAL)

    def catch() -> None:
        recorder.runtime.library.torchdbg_catch_crashes(
            os.fsencode(path),
            recorder.journal,
            recorder.options["debugger"],
            ctypes.byref(recorder.record),
        )

    catch()
    # A worker has just set PyTorch's handlers. Anywhere else, a later handler knows better.
    recorder.on_role.append(lambda: catch() if recorder.record.worker != NOBODY else None)
