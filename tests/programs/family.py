"""Starts a child and an orphan in a session of its own, then waits for ever."""

import subprocess
import sys
import threading

WAIT = "import threading; threading.Event().wait()"
subprocess.Popen([sys.executable, "-c", WAIT])
DAEMON = "import subprocess as s; s.Popen(['tail', '-f', '/dev/null'], start_new_session=True)"
subprocess.run([sys.executable, "-c", DAEMON], check=True)
print("all started", flush=True)
threading.Event().wait()
