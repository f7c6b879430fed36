"""Load the named modules into one namespace, then evaluate each line of stdin there."""

import _thread
import ctypes
import importlib
import json
import sys
import threading
import traceback

parked = threading.Lock()
parked.acquire()


def runtime_address():
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))


def pause():
    forever = _thread.allocate_lock()
    forever.acquire()
    # One line and no Python calls, so the stack is final as soon as the server hears of it.
    parked.release(), forever.acquire()


def park(function):
    """Run the function in a new thread until it calls pause()."""
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    assert parked.acquire(timeout=60)
    return thread.ident


def real_frames(ident):
    return [
        [getattr(frame.f_code, "co_qualname", frame.f_code.co_name), frame.f_code.co_filename, line]
        for frame, line in traceback.walk_stack(sys._current_frames()[ident])
    ]


def eval_in(ident, expression):
    frame = sys._current_frames()[ident].f_back
    return repr(eval(expression, frame.f_globals, dict(frame.f_locals)))


def main():
    threading.stack_size(64 << 20)
    scope = dict(globals())
    for name in sys.argv[1:]:
        scope |= vars(importlib.import_module(name))
    for line in sys.stdin:
        try:
            reply = {"value": eval(json.loads(line), scope)}
        except Exception:  # noqa: BLE001
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
