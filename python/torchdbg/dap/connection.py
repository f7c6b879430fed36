"""The link to the editor.

One thread reads, so that a request to give up is heard during long work. All else is the main
thread's.
"""

import collections
import contextlib
import json
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchdbg.dap.wire import Decoder, Malformed, Message, encode
from torchdbg.errors import UsageError


class Connection:
    def __init__(self, log: Path | None) -> None:
        try:
            self._log = log and os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise UsageError(f"cannot write the log {log}: {error.strerror}") from error
        # Nothing that we start or print may touch the protocol's streams.
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._arrivals, self._arrive = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._sequence = 0
        # None marks the end of the input.
        self.inbox: collections.deque[Message | Malformed | None] = collections.deque()
        # The editor's answers to our own requests, by their numbers.
        self.answers: dict[int, Message] = {}

    def listen(self, on_arrival: Callable[[Message | None], None]) -> None:
        """`on_arrival` runs on the reading thread, before the request is in the inbox."""
        threading.Thread(target=self._read, args=[on_arrival], daemon=True).start()

    def fileno(self) -> int:
        """Readable from an arrival until `notice`."""
        return self._arrivals

    def notice(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._arrivals, 1 << 16)

    def _read(self, on_arrival: Callable[[Message | None], None]) -> None:
        decoder = Decoder()
        with contextlib.suppress(OSError):
            while data := os.read(self._input, 1 << 16):
                for each in decoder.feed(data):
                    self._take(each, on_arrival)
        self._take(None, on_arrival)

    def _take(
        self, message: Message | Malformed | None, on_arrival: Callable[[Message | None], None]
    ) -> None:
        if isinstance(message, dict):
            self._record("client", message)
        if isinstance(message, dict) and message.get("type") == "response":
            if type(number := message.get("request_seq")) is int:
                self.answers[number] = message
        else:
            if not isinstance(message, Malformed):
                on_arrival(message)
            self.inbox.append(message)
        with contextlib.suppress(BlockingIOError):
            os.write(self._arrive, b".")

    def _record(self, sender: str, message: Message) -> None:
        if self._log:
            with contextlib.suppress(OSError, RecursionError):
                line = json.dumps({"from": sender, "message": message}) + "\n"
                os.write(self._log, line.encode())

    def _send(self, kind: str, **fields: Any) -> int:
        message = {"seq": self._sequence + 1, "type": kind, **fields}
        data = memoryview(encode(message))
        self._sequence += 1
        self._record("adapter", message)
        # If the editor has gone, the end of the input says so.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            while data:
                data = data[os.write(self._output, data) :]
        return self._sequence

    def event(self, event: str, /, **body: Any) -> None:
        self._send("event", event=event, body=body)

    def request(self, command: str, **arguments: Any) -> int:
        return self._send("request", command=command, arguments=arguments)

    def respond(self, number: int, command: str, body: Message | None) -> None:
        self._send("response", request_seq=number, command=command, success=True, body=body or {})

    def refuse(
        self, number: int, command: str, text: str, code: str | None, is_shown: bool
    ) -> None:
        # As a variable, since braces in the format itself would be read as placeholders.
        error = {"id": 1, "format": "{text}", "variables": {"text": text}, "showUser": is_shown}
        self._send(
            "response",
            request_seq=number,
            command=command,
            success=False,
            message=code or text,
            body={"error": error if "{" in text else error | {"format": text, "variables": {}}},
        )
