"""Run alone, in the editor's terminal, which it lends to the script until the adapter hangs up.

Its one argument is the adapter's socket. It sends the script's descriptors, its own environment as
a line of JSON, and then a byte for each Ctrl-C.
"""

import contextlib
import json
import os
import signal
import socket
import sys

from torchdbg.errors import TorchdbgError
from torchdbg.process.terminal import Terminal


def _relay(adapter: socket.socket, terminal: Terminal) -> None:
    streams = terminal.streams
    standard = enumerate((streams.stdin, streams.stdout, streams.stderr))
    descriptors = [own if given is None else given for own, given in standard]
    descriptors += [] if streams.terminal is None else [streams.terminal]
    socket.send_fds(adapter, [b"."], descriptors)
    adapter.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
    signal.signal(signal.SIGINT, lambda *_: adapter.send(b"."))
    signal.signal(signal.SIGWINCH, lambda *_: terminal.copy_size())
    with terminal.lent(), contextlib.suppress(OSError):
        adapter.recv(1)


def main() -> None:
    try:
        with socket.socket(socket.AF_UNIX) as adapter:
            adapter.connect(sys.argv[1])
            with contextlib.closing(Terminal(script_gets_piped_input=True)) as terminal:
                _relay(adapter, terminal)
    except TorchdbgError as error:
        sys.exit(f"error: {error}")
    except OSError:
        sys.exit("error: that debug session has ended. Start another from the editor.")


if __name__ == "__main__":
    main()
