"""Starts a child and an orphan in a session of its own, then waits for ever."""

import subprocess
import sys
import threading

WAIT = "import threading; threading.Event().wait()"
subprocess.Popen([sys.executable, "-c", WAIT])
subprocess.run(["sh", "-c", "setsid tail -f /dev/null &"], check=True)
print("all started", flush=True)
threading.Event().wait()
