"""Prints what a script can see of how it was started."""

import sys

early = sorted(set(sys.modules) & {"torch", "json", "socket", "ctypes", "pdb"})

import json  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402
import threading  # noqa: E402

main = sys.modules["__main__"]
seen = {
    "argv": sys.argv,
    "path": sys.path,
    "executable": sys.executable,
    "name": __name__,
    "file": __file__,
    "spec": main.__spec__ and main.__spec__.name,
    "early imports": early,
    "callers": sys._getframe().f_back is not None,
    "stdin": sys.stdin.read(),
    "cwd": os.getcwd(),
    "threads": threading.active_count(),
    "tracing": sys.gettrace() is not None,
    "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
    "handlers": [str(signal.getsignal(each)) for each in sorted(signal.valid_signals())],
    "customised": getattr(sys.modules.get("sitecustomize"), "MARK", None),
}
print("seen", json.dumps(seen))
